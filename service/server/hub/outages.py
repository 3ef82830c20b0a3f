"""Judges the rules with `down_for`. A camera's host cannot, as its death is an outage too."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from ...logs import printable
from ...store.database import StoreAway
from ...store.records import NewEvent
from ...store.store import Store
from ...video.cameras.alerts import Alert
from .cameras import Cameras
from .history import History

# A camera is `connecting` while a server or a host starts, which for this long is no alarm.
CONNECTING_SECONDS = 60


@dataclass
class _Watch:
    """Times are Unix times."""

    expected: float  # since when this server has been waiting for a frame
    seen: float = 0  # its last frame, or the start of the outage that the store knows of
    alerted: dict[str, float] = field(default_factory=dict)  # by rule
    is_read: bool = False  # from the store, which knows what alerted before a restart


class Outages:
    def __init__(self, history: History, cameras: Cameras) -> None:
        self._history, self._cameras = history, cameras
        self._watches: dict[str, _Watch] = {}
        self.raised = Counter[tuple[str, str]]()  # by camera and rule

    async def run(self) -> None:
        while True:
            writer = await self._history.next_step()
            unread = [name for name, watch in self._watches.items() if not watch.is_read]
            if unread and not writer.error:
                await self._read(unread)
            self._watches = {
                name: self._watches.get(name) or _Watch(time.time())
                for name, config in self._cameras.configs.items()
                if any(rule.down_for is not None for rule in config.rules)
                and name not in self._cameras.elsewhere
                and (writer.error or self._history.holds(name))
            }
            for name, watch in self._watches.items():
                if watch.is_read or writer.error:
                    self._judge(name, watch, time.time())

    async def _read(self, names: list[str]) -> None:
        with suppress(StoreAway):
            summaries = await self._history.read(Store.summaries, names)
            for name in names:
                watch = self._watches[name]
                watch.is_read = True
                if summary := summaries.get(name):
                    watch.seen = watch.seen or summary.seen
                    watch.alerted = summary.alerted | watch.alerted

    def _judge(self, name: str, watch: _Watch, now: float) -> None:
        state = self._cameras.states[name]
        if state.status.state == "live":
            watch.expected = now
            # Times that lie ahead are from before the clock was set back.
            watch.seen = min(watch.seen, now)
            watch.alerted = {rule: at for rule, at in watch.alerted.items() if at <= now}
        watch.seen = max(watch.seen, state.last_frame[1]) or watch.expected
        if state.status.state != "down" and now - watch.expected < CONNECTING_SECONDS:
            return
        for rule in self._cameras.configs[name].rules:
            is_due = rule.down_for is not None and now - watch.seen >= rule.down_for
            is_new = watch.alerted.get(rule.name, 0) < watch.seen
            if is_due and is_new and not rule.is_cooling(watch.alerted, now):
                watch.alerted[rule.name] = now
                self.raised[name, rule.name] += 1
                cause = printable(state.status.error or "it has yet to connect")
                alert = Alert(rule, now, {"seconds": round(now - watch.seen, 3), "error": cause})
                self._history.append(NewEvent(name, round(now, 6), "alert", alert.to_json()))
