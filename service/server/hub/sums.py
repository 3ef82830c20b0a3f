"""The members' metrics, summed. Counts outlive their member, so that no sum ever falls."""

from prometheus_client import Metric

from ..metrics import merged


class Sums:
    def __init__(self) -> None:
        self._latest: dict[str, list[Metric]] = {}  # by member
        self._gone: dict[str | None, list[Metric]] = {}  # by the name of one that may come back

    def update(self, member: str, metrics: list[Metric]) -> None:
        self._latest[member] = metrics
        self._gone.pop(member, None)

    def remove(self, member: str, may_come_back: bool) -> None:
        """One that was only silent brings its counts again, and they must not be added twice."""
        counts = [family for family in self._latest.pop(member, ()) if family.type != "gauge"]
        key = member if may_come_back else None
        self._gone[key] = merged([self._gone.get(key, []), counts])

    def families(self) -> list[Metric]:
        return merged([*self._latest.values(), *self._gone.values()])
