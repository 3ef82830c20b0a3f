"""Turns one camera's records into its events, its summary and each minute's totals.

Whatever it is given, `up` and `down` take turns, and each `enter` gets one `exit`, which comes
before the next `down`.
"""

from collections import Counter, defaultdict

from .records import NewEvent, Outage, Progress, Summary
from .totals import ENTRIES, LONGEST, MINUTE, OCCUPIED, PEAK, STAYED, STAYS, Totals

# A host that has died may have given out ids since its last word. None is to be used again.
SKIPPED_IDS = 1000


class Ledger:
    """It lasts for one transaction. `events` is shared by all cameras, which keeps their order."""

    def __init__(self, camera: str, summary: Summary, events: list[NewEvent]) -> None:
        self.summary = summary
        self.minutes: dict[int, Totals] = defaultdict(Totals)  # to be added to the stored ones
        self._camera, self._events = camera, events

    def take(self, host: str, record: NewEvent | Progress | Outage) -> None:
        summary = self.summary
        if record.time < summary.counted_until:
            return
        summary.counted_until = 0  # or a clock that is set back later would lose records
        if isinstance(record, NewEvent) and record.kind == "alert":
            summary.alerted[record.details["name"]] = record.time
            self._events.append(record)
            return
        if summary.host != host:
            self.abandon("it has passed to another host")
            summary.host = host
        if isinstance(record, Outage):
            summary.next_id = max(summary.next_id, record.next_id)
            self._go_down(record.time, record.cause)
            summary.host = None if record.is_final else host
            return
        if summary.state != "up":
            summary.state, summary.seen = "up", record.time
            self._events.append(NewEvent(self._camera, record.time, "up", {}))
        self._watch_until(record.time)
        if isinstance(record, Progress):
            self._follow(record)
        else:
            summary.next_id = max(summary.next_id, record.details["track_id"] + 1)
            {"cross": self._cross, "enter": self._enter, "exit": self._exit}[record.kind](record)

    def abandon(self, cause: str) -> None:
        """Its host is gone, and has not said so itself."""
        if self.summary.state == "up":
            self.summary.next_id += SKIPPED_IDS
            self._go_down(self.summary.seen, cause)
        self.summary.host = None

    def change_server(self, now: float) -> None:
        """One that was cut off from the store may bring records of a time that another has counted.

        That time ends by `now` at the latest, even if the other's clock was ahead.
        """
        self.summary.counted_until = min(self.summary.seen, now)

    def _go_down(self, time: float, cause: str) -> None:
        summary = self.summary
        if summary.state == "up":
            self._watch_until(time)
            for zone in summary.inside:
                self._empty(zone)
        if summary.state != "down":
            summary.state, summary.seen = "down", time
            self._events.append(NewEvent(self._camera, time, "down", {"error": cause}))

    def _follow(self, progress: Progress) -> None:
        summary = self.summary
        summary.next_id = max(summary.next_id, progress.next_id)
        for zone in summary.inside.keys() - progress.zones:
            self._empty(zone)
        every = summary.removed | summary.crossings
        summary.crossings = {line: every.pop(line, {}) for line in progress.lines}
        summary.removed = {line: by_class for line, by_class in every.items() if by_class}
        summary.inside = {zone: summary.inside.get(zone, {}) for zone in progress.zones}

    def _cross(self, event: NewEvent) -> None:
        line, label, direction = (event.details[key] for key in ("name", "label", "direction"))
        by_class = self.summary.crossings.setdefault(line, self.summary.removed.pop(line, {}))
        by_class.setdefault(label, {"in": 0, "out": 0})[direction] += 1
        self._minute(event.time).line(line, label)[direction == "out"] += 1
        self._events.append(event)

    def _enter(self, event: NewEvent) -> None:
        zone, label, track = (event.details[key] for key in ("name", "label", "track_id"))
        self.summary.inside.setdefault(zone, {})[str(track)] = label, event.time
        totals = self._minute(event.time)
        for figures in (totals.zone(zone), totals.zone(zone, label)):
            figures[ENTRIES] += 1
            figures[PEAK] = max(figures[PEAK], 1)
        self._events.append(event)

    def _exit(self, event: NewEvent) -> None:
        zone, label, track = (event.details[key] for key in ("name", "label", "track_id"))
        if self.summary.inside.get(zone, {}).pop(str(track), None) is None:
            return  # an outage has closed its entry already
        totals, seconds = self._minute(event.time), event.details["seconds"]
        for figures in (totals.zone(zone), totals.zone(zone, label)):
            figures[STAYS] += 1
            figures[STAYED] += seconds
            figures[LONGEST] = max(figures[LONGEST], seconds)
        self._events.append(event)

    def _empty(self, zone: str) -> None:
        time = self.summary.seen
        for track, (label, since) in list(self.summary.inside[zone].items()):
            details = {"name": zone, "direction": "out", "track_id": int(track), "label": label}
            details["seconds"] = round(time - since, 3)
            self._exit(NewEvent(self._camera, time, "exit", details))

    def _watch_until(self, time: float) -> None:
        summary = self.summary
        while summary.seen < time:
            until = min(time, (summary.seen // MINUTE + 1) * MINUTE)
            self._watch(self._minute(summary.seen), until - summary.seen)
            summary.seen = until

    def _watch(self, totals: Totals, seconds: float) -> None:
        totals.watched += seconds
        for line in self.summary.crossings:
            totals.lines.setdefault(line, {})
        for zone, tracks in self.summary.inside.items():
            totals.zones_watched[zone] = totals.zones_watched.get(zone, 0) + seconds
            if tracks:
                by_class = Counter(label for label, _ in tracks.values())
                for label, count in [(None, len(tracks)), *by_class.items()]:
                    figures = totals.zone(zone, label)
                    figures[OCCUPIED] += count * seconds
                    figures[PEAK] = max(figures[PEAK], count)

    def _minute(self, time: float) -> Totals:
        return self.minutes[int(time // MINUTE * MINUTE)]
