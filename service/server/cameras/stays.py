"""The tracks that are in one camera's zones.

In the store, any outage ends all stays. But if only the clock was set, or events were lost, the
tracks go on. They must then enter again, or a parked car's zone would read as empty.
"""

from dataclasses import replace

from ...video.frames import Event, FrameResult


class OpenStays:
    def __init__(self) -> None:
        self._entries: dict[tuple[str, int], Event] = {}  # by zone and track, as is the next
        self._resumed_at: dict[tuple[str, int], float] = {}

    def events_of(self, result: FrameResult, is_after_outage: bool = False) -> list[Event]:
        """Give it every frame. It returns the events to store."""
        events = [self._follow(event, result.time) for event in result.events]
        if not is_after_outage:
            return events
        stayed = {key: entry for key, entry in self._entries.items() if entry not in events}
        self._resumed_at = dict.fromkeys(stayed, result.time)
        return [*stayed.values(), *events]

    def _follow(self, event: Event, time: float) -> Event:
        key = event.name, event.track_id
        if event.kind == "enter":
            self._entries[key] = event
        elif event.kind == "exit":
            self._entries.pop(key, None)
            if key in self._resumed_at:  # its earlier seconds are in the exit of that outage
                return replace(event, seconds=round(time - self._resumed_at.pop(key), 3))
        return event
