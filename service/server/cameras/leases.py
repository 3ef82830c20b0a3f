"""Decides which replica reads which camera, and keeps each camera's last known status.

A replica holds a camera from the reply that gives it the lease, until the report after the reply
that takes it away, or until it has been silent for too long. So a camera has one reader at a time,
and the next begins with the counts at which the last one stopped.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ...video.cameras.status import Status

LEASE_SECONDS = 5.0
# After a start, or a stall of its own, it first lets the replicas say what they are reading.
SETTLE_SECONDS = 2.0
MOVING = "the camera is passing to another replica"
NO_DEVICE = "no replica's machine has this device"


@dataclass(slots=True)
class _Member:
    node: str
    offers: frozenset[str] = frozenset()  # the cameras that it could read
    heard: float = 0
    recalled: list[str] = field(default_factory=list)  # in the last reply


class Leases:
    def __init__(self) -> None:
        self.members: dict[str, _Member] = {}  # by replica
        self.holders: dict[str, str] = {}  # by camera, as are the next two
        self._plan: dict[str, str] = {}  # who is to hold it
        self._statuses: dict[str, Status] = {}
        self._is_planned = False
        self._heard = self._settled = float("-inf")

    def renew(
        self,
        replica: str,
        node: str,
        offers: frozenset[str],
        statuses: Mapping[str, Status],
        now: float,
    ) -> dict[str, Status]:
        """The cameras that the replica is to read.

        `statuses` are of those that it reads, and of those that it has stopped since it last asked.
        """
        if now - self._heard > LEASE_SECONDS / 2:
            self._settled = now + SETTLE_SECONDS
        member = self.members.setdefault(replica, _Member(node))
        self._is_planned = self._is_planned and member.offers == offers
        member.offers, member.heard, self._heard = offers, now, now
        self._record(replica, statuses)
        for name in member.recalled:
            del self.holders[name]

        if now >= self._settled:
            for name, other in list(self.members.items()):
                if now - other.heard > LEASE_SECONDS:
                    self.leave(name, {})
            if not self._is_planned:
                self._make_plan()
        if self._is_planned:
            for name, planned in self._plan.items():
                # One that it still reads on a lapsed lease has old counts, so must stop first.
                if planned == replica and name not in statuses:
                    self.holders.setdefault(name, replica)
        held = self._held_by(replica)
        member.recalled = [
            name for name in held if self._is_planned and self._plan.get(name) != replica
        ]
        return {n: self._statuses.get(n) or Status() for n in held if n not in member.recalled}

    def leave(self, replica: str, statuses: Mapping[str, Status]) -> None:
        self._record(replica, statuses)
        for name in self._held_by(replica):
            del self.holders[name]
        self.members.pop(replica, None)
        self._is_planned = False

    def statuses(self, cameras: Iterable[str], now: float) -> dict[str, Status]:
        return {name: self._status(name, now) for name in cameras}

    def _status(self, name: str, now: float) -> Status:
        status, holder = self._statuses.get(name) or Status(), self.holders.get(name)
        if holder and now - self.members[holder].heard <= LEASE_SECONDS:
            return status
        if self._is_planned and name not in self._plan:
            return status.not_live("down", NO_DEVICE)
        return status.not_live("connecting", MOVING if name in self._statuses else None)

    def _record(self, replica: str, statuses: Mapping[str, Status]) -> None:
        for name, status in statuses.items():
            # A camera that it knows nothing of was leased before the switchboard was restarted.
            if name not in self._statuses:
                self.holders.setdefault(name, replica)
            if self.holders.get(name) == replica:
                self._statuses[name] = status

    def _held_by(self, replica: str) -> list[str]:
        return [name for name, holder in self.holders.items() if holder == replica]

    def _make_plan(self) -> None:
        """Even among replicas, and then among nodes. As few cameras as possible are moved."""
        readers: dict[str, list[str]] = {}
        for replica, member in self.members.items():
            for name in sorted(member.offers):
                readers.setdefault(name, []).append(replica)
        plan = {n: holder for n, holder in self.holders.items() if holder in readers.get(n, ())}
        by_replica = Counter(plan.values())
        by_node = Counter(self.members[replica].node for replica in plan.values())

        def load(replica: str) -> tuple[int, int]:
            return by_replica[replica], by_node[self.members[replica].node]

        def count(replica: str, change: int) -> None:
            by_replica[replica] += change
            by_node[self.members[replica].node] += change

        def place(name: str) -> bool:
            """Give it to the replica with the least else to do, and say whether that moved it."""
            before = plan.get(name)
            if before:
                count(before, -1)
            plan[name] = min(readers[name], key=lambda replica: (load(replica), replica != before))
            count(plan[name], +1)
            return plan[name] != before

        for name in sorted(readers, key=lambda name: len(readers[name])):
            if name not in plan:
                place(name)
        # Each move is from the busiest replica that can shed a camera, and evens the loads further.
        while any(map(place, sorted(plan, key=lambda name: load(plan[name]), reverse=True))):
            pass
        self._plan, self._is_planned = plan, True
