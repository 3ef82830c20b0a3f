"""A record of each time that work took a slower way than it should have."""

import logging
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, get_args

log = logging.getLogger(__name__)

# `report` takes no other kind, and /metrics starts a series at 0 for each of these.
FallbackKind = Literal[
    "no_plugins",
    "plugin_probe_failed",
    "fused_failed",
    "tensorrt_failed",
    "safer_engine",
    "smaller_batch",
    "no_gpu_decoder",
    "no_jpeg_hardware",
    "no_vnni",
    "jpeg_on_cpu",
    "video_on_cpu",
    "resize_on_cpu",
    "nms_on_cpu",
]
FALLBACK_KINDS: tuple[FallbackKind, ...] = get_args(FallbackKind)


@dataclass(frozen=True)
class Fallback:
    kind: FallbackKind
    reason: str  # the first one given
    count: int = 1


class Fallbacks:
    """One model's fallbacks. Each kind is logged once and counted every time."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._by_kind: dict[FallbackKind, Fallback] = {}
        self._lock = threading.Lock()

    def report(self, kind: FallbackKind, reason: str) -> None:
        with self._lock:
            if first := self._by_kind.get(kind):
                self._by_kind[kind] = replace(first, count=first.count + 1)
                return
            self._by_kind[kind] = Fallback(kind, reason)
        log.warning("%s: %s", self._model_name, reason)

    def so_far(self) -> list[Fallback]:
        with self._lock:
            return list(self._by_kind.values())


def combined(fallbacks: Iterable[Fallback]) -> list[Fallback]:
    """One for each kind, with the first reason and the sum of the counts."""
    by_kind: dict[FallbackKind, Fallback] = {}
    for one in fallbacks:
        first = by_kind.get(one.kind)
        by_kind[one.kind] = replace(first, count=first.count + one.count) if first else one
    return list(by_kind.values())
