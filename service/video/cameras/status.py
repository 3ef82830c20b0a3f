"""How a camera stands. It is also all that a process needs to carry on where another left off."""

from dataclasses import dataclass, field, replace
from typing import Literal

from ..frames import Counts
from ..regions import Regions

DELAY_SECONDS = (0.025, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2.5, 10)  # a histogram's upper bounds

State = Literal["connecting", "live", "down"]


@dataclass(slots=True)
class Status:
    state: State = "connecting"
    error: str | None = None  # why it is not live
    warning: str | None = None  # that it gets too few frames to count well
    fps: float = 0
    frames: int = 0  # that were detected on
    dropped: int = 0
    counts: Counts = field(default_factory=dict)
    counts_by_class: dict[str, Counts] = field(default_factory=dict)
    removed_lines: dict[str, Counts] = field(default_factory=dict)  # their totals, by class
    size: tuple[int, int] | None = None  # of the latest frame
    regions_size: tuple[int, int] | None = None  # of the picture that lines and zones refer to
    next_id: int = 1
    alerted: dict[str, float] = field(default_factory=dict)  # by rule: its last alert's Unix time
    alerts: dict[str, int] = field(default_factory=dict)  # by rule: how many there have been
    # From a frame's arrival to its result: how many took up to each bound or longer, and the sum.
    delays: list[int] = field(default_factory=lambda: [0] * (len(DELAY_SECONDS) + 1))
    total_delay: float = 0

    def copy(self) -> "Status":
        return replace(self, delays=self.delays.copy())

    def keep_counts_of(self, regions: Regions) -> None:
        """A line that is gone keeps its totals for its return, as it does in the store."""
        lines, zones = ({one.name for one in own} for own in (regions.lines, regions.zones))
        counts, by_class = dict(self.counts), dict(self.counts_by_class)
        removed = dict(self.removed_lines)
        for name, own in self.counts.items():
            if name not in (zones if "inside" in own else lines):
                del counts[name]
                if (totals := by_class.pop(name, None)) and "inside" not in own:
                    removed[name] = totals
        for name in [line.name for line in regions.lines if line.name in removed]:
            by_class[name] = totals = removed.pop(name)
            counts[name] = {way: sum(one[way] for one in totals.values()) for way in ("in", "out")}
        self.counts, self.counts_by_class, self.removed_lines = counts, by_class, removed

    def not_live(self, state: State, error: str | None) -> "Status":
        """Crossings are totals, and stay. Nothing is seen in a zone any more."""
        status = replace(self.copy(), state=state, error=error, fps=0, counts=_emptied(self.counts))
        status.warning = None
        status.counts_by_class = {name: _emptied(own) for name, own in self.counts_by_class.items()}
        return status


def _emptied(counts: Counts) -> Counts:
    return {key: {"inside": 0} if "inside" in own else own for key, own in counts.items()}
