"""A record of each time that work took a slower way than it should have."""

import logging
import threading
from dataclasses import dataclass, replace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fallback:
    kind: str  # from a fixed few, as it becomes a label in /metrics
    reason: str  # the first one given
    count: int = 1


class Fallbacks:
    """One model's fallbacks. Each kind is logged once and counted every time."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._by_kind: dict[str, Fallback] = {}
        self._lock = threading.Lock()

    def report(self, kind: str, reason: str) -> None:
        with self._lock:
            if first := self._by_kind.get(kind):
                self._by_kind[kind] = replace(first, count=first.count + 1)
                return
            self._by_kind[kind] = Fallback(kind, reason)
        log.warning("%s: %s", self._model_name, reason)

    def so_far(self) -> list[Fallback]:
        with self._lock:
            return list(self._by_kind.values())
