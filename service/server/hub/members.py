"""The members' latest heartbeats, and their metrics, summed."""

from dataclasses import dataclass

from prometheus_client import Metric

from yoloserve.engines.fallbacks import Fallback, combined

from ..metrics import merged
from .messages import Heartbeat, Identity


@dataclass
class _Entry:
    heartbeat: Heartbeat
    heard: int  # the round
    metrics: list[Metric]
    is_scraped: bool  # its metrics are from after the latest scrape began


class Members:
    """Counts outlive their member, so that no sum ever falls."""

    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._gone: dict[str | None, list[Metric]] = {}  # by the name of one that may come back

    def get(self, name: str) -> Heartbeat | None:
        return self._entries[name].heartbeat if name in self._entries else None

    @property
    def heartbeats(self) -> list[Heartbeat]:
        return [one.heartbeat for one in self._entries.values()]

    @property
    def heard(self) -> dict[str, int]:
        return {name: one.heard for name, one in self._entries.items()}

    def note(self, heartbeat: Heartbeat, round: int) -> None:
        name = heartbeat.member.name
        entry = self._entries.setdefault(name, _Entry(heartbeat, round, [], is_scraped=False))
        entry.heartbeat, entry.heard = heartbeat, round
        if heartbeat.metrics is not None:
            self.set_metrics(name, heartbeat.metrics)

    def set_metrics(self, name: str, metrics: list[Metric]) -> None:
        self._entries[name].metrics, self._entries[name].is_scraped = metrics, True
        self._gone.pop(name, None)

    def remove(self, name: str, has_died: bool) -> Identity | None:
        """A replica that was only silent brings its counts again, which must not be added twice."""
        if (entry := self._entries.pop(name, None)) is None:
            return None
        counts = [family for family in entry.metrics if family.type != "gauge"]
        key = name if has_died and entry.heartbeat.member.role == "replica" else None
        self._gone[key] = merged([self._gone.get(key, []), counts])
        return entry.heartbeat.member

    def begin_scrape(self) -> None:
        for entry in self._entries.values():
            entry.is_scraped = False

    def are_scraped(self) -> bool:
        return all(one.is_scraped for one in self._entries.values())

    def families(self) -> list[Metric]:
        return merged([*(one.metrics for one in self._entries.values()), *self._gone.values()])

    def fallbacks(self, launch: int) -> dict[str, list[Fallback]]:
        """Those of all the launch's processes, by the model's name."""
        found: dict[str, list[Fallback]] = {}
        for heartbeat in (one for one in self.heartbeats if one.member.launch == launch):
            for model, own in heartbeat.fallbacks.items():
                found[model] = combined([*found.get(model, ()), *own])
        return found
