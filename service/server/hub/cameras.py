"""Which host reads which camera, and how each camera stands."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import orjson

from ...store.records import NewEvent, Summary
from ...video.cameras.config import CameraConfig
from ...video.cameras.status import Status
from ...video.frames import Counts, Event, FrameResult
from .frames import RecentFrames
from .messages import Assignment, CameraFrame

CAMERAS_EACH = 8  # for a host, which at 25 frames a second then has 5 ms for each frame
MOVING = "the camera is passing to another host"
ELSEWHERE = "another server that shares the store is counting it"


@dataclass
class CameraState:
    """A host reports the first two."""

    status: Status = field(default_factory=Status)
    last_frame: tuple[int, float] = (0, 0.0)  # its number and its time
    host: str | None = None
    # Whether its totals are the store's. It gets no host while they are unread: see handover.py.
    totals: Literal["unread", "read", "missed"] = "unread"


class Cameras:
    def __init__(self, states: dict[str, CameraState]) -> None:
        self.configs: Mapping[str, CameraConfig] = {}
        self.states = states
        # Until then a camera that is missing has not been removed, and counts may be stale.
        self.are_all_known = False
        self.elsewhere: frozenset[str] = frozenset()  # those whose lease another server holds
        self._leaving: set[str] = set()  # those that a host has yet to stop reading
        self._moving: set[str] = set()  # those that need another, as a device has its own host
        self._received: dict[str, int] = {}  # by host, the number of its latest frame
        self.frames = RecentFrames()

    def configure(self, configs: Mapping[str, CameraConfig]) -> None:
        for name in configs.keys() & self.configs.keys():
            old, new = self.configs[name], configs[name]
            if (old.is_device or new.is_device) and old.address != new.address:
                self._moving.add(name)
        self.configs = configs
        for name in configs.keys() - self.states.keys():
            self.states[name] = CameraState()
        unwanted = (self.states.keys() - configs.keys()) | (self.states.keys() & self.elsewhere)
        self._moving = {name for name in self._moving & configs.keys() if self.states[name].host}
        self._leaving = {name for name in unwanted if self.states[name].host} | self._moving
        for name in unwanted - self._leaving:
            state = self.states[name]
            state.status, state.totals = state.status.not_live("connecting", ELSEWHERE), "unread"
            if name not in configs:
                del self.states[name]

    def set_elsewhere(self, names: frozenset[str]) -> bool:
        """Returns whether that is news."""
        before, self.elsewhere = self.elsewhere, frozenset(names & self.configs.keys())
        return before != self.elsewhere

    def restore_totals(self, name: str, summary: Summary) -> None:
        """Its next host goes on from the store's totals and track ids."""
        status, regions = self.states[name].status, self.configs[name].regions
        status.next_id = max(status.next_id, summary.next_id)
        status.alerted = summary.alerted
        status.counts, status.counts_by_class = {}, {}
        new: dict[str, Counts] = {line.name: {} for line in regions.lines}
        status.removed_lines = new | summary.removed | summary.crossings
        status.keep_counts_of(regions)
        for zone in regions.zones:
            status.counts[zone.name], status.counts_by_class[zone.name] = {"inside": 0}, {}

    def assignments(self, host: str) -> dict[str, Assignment]:
        withdrawn = self.elsewhere | self._moving
        return {
            name: Assignment(config, self.states[name].status)
            for name, config in self.configs.items()
            if self.states[name].host == host and name not in withdrawn
        }

    def hosts_wanted(self, hosts: Collection[str]) -> int:
        """How many more there must be, for the cameras that are no local device."""
        own = self.configs.keys() - self.elsewhere
        count = sum(not self.configs[name].is_device for name in own)
        return math.ceil(count / CAMERAS_EACH) - len(hosts) if self.unassigned(False) else 0

    def unassigned(self, devices: bool) -> list[str]:
        return [
            name
            for name, config in self.configs.items()
            if config.is_device == devices
            and not self.states[name].host
            and self.states[name].totals != "unread"
        ]

    def spread_over(self, hosts: Collection[str]) -> None:
        """Each camera that has no host goes to the one with the fewest. No other is moved."""
        load = Counter(self.states[name].host for name in self.configs)
        for name in self.unassigned(devices=False):
            self.states[name].host = host = min(hosts, key=load.__getitem__)
            load[host] += 1

    def record(
        self, host: str, states: Mapping[str, CameraState], frames: Sequence[CameraFrame]
    ) -> None:
        """A host sends its frames again until they are acknowledged, so some may be here."""
        for frame in frames:
            if frame.number > self._received.get(host, 0) and self._is_held(frame.camera, host):
                self._received[host] = frame.number
                self.frames.add(frame)
        for name, state in states.items():
            if self._is_held(name, host):
                own = self.states[name]
                own.status, own.last_frame = state.status, state.last_frame
        for name in self._leaving - states.keys():
            if self._is_held(name, host):
                self.states[name].host, self.states[name].totals = None, "unread"

    def release(self, host: str, cause: str | None = None) -> None:
        """The host is gone."""
        self._received.pop(host, None)
        for name, state in self.states.items():
            if state.host == host:
                status = state.status.not_live("down" if cause else "connecting", cause or MOVING)
                self.states[name] = CameraState(status, state.last_frame)

    def publish(self, exits: Sequence[NewEvent]) -> None:
        """A host that died could not end its tracks, so listeners get the store's exits."""
        for name in {one.camera for one in exits} & self.states.keys():
            state, status = self.states[name], self.states[name].status
            if status.size:
                events = [Event("exit", **one.details) for one in exits if one.camera == name]
                counts = status.counts, status.counts_by_class
                last = FrameResult(*status.size, [], *state.last_frame, events, *counts)
                self.frames.add(CameraFrame(0, name, orjson.dumps(last.to_json()), has_events=True))

    def _is_held(self, name: str, host: str) -> bool:
        return name in self.states and self.states[name].host == host
