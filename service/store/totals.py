"""What one camera counted in one period. Those of short periods add up to those of longer ones."""

from dataclasses import dataclass, field

import orjson

MINUTE = 60
# These are kept for good. Every time zone's hours and days begin on a quarter, and India's and
# Nepal's could not be made from whole hours of UTC.
QUARTER = 900

# The places in a zone's list of figures. OCCUPIED is the seconds inside of all tracks together.
ENTRIES, OCCUPIED, STAYS, STAYED, PEAK, LONGEST = range(6)
Figures = list[float]


@dataclass(slots=True)
class Totals:
    watched: float = 0
    lines: dict[str, dict[str, list[int]]] = field(default_factory=dict)  # by label: in and out
    zones: dict[str, Figures] = field(default_factory=dict)
    zones_by_class: dict[str, dict[str, Figures]] = field(default_factory=dict)
    zones_watched: dict[str, float] = field(default_factory=dict)  # less, for one that is new

    @classmethod
    def loads(cls, text: str) -> "Totals":
        return cls(*orjson.loads(text))

    def dumps(self) -> str:
        parts = self.watched, self.lines, self.zones, self.zones_by_class, self.zones_watched
        return orjson.dumps(parts).decode()

    def line(self, name: str, label: str) -> list[int]:
        return self.lines.setdefault(name, {}).setdefault(label, [0, 0])

    def zone(self, name: str, label: str | None = None) -> Figures:
        """Those of one class, or of all."""
        if label is None:
            return self.zones.setdefault(name, [0] * 6)
        return self.zones_by_class.setdefault(name, {}).setdefault(label, [0] * 6)

    def add(self, other: "Totals") -> None:
        self.watched += other.watched
        for name, by_class in other.lines.items():
            self.lines.setdefault(name, {})
            for label, (went_in, went_out) in by_class.items():
                own = self.line(name, label)
                own[0] += went_in
                own[1] += went_out
        for name, figures in other.zones.items():
            _add(self.zone(name), figures)
        for name, by_label in other.zones_by_class.items():
            for label, figures in by_label.items():
                _add(self.zone(name, label), figures)
        for name, seconds in other.zones_watched.items():
            self.zones_watched[name] = self.zones_watched.get(name, 0) + seconds


def _add(own: Figures, other: Figures) -> None:
    for place in (ENTRIES, OCCUPIED, STAYS, STAYED):
        own[place] += other[place]
    for place in (PEAK, LONGEST):
        own[place] = max(own[place], other[place])
