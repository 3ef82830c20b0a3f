"""Which host reads which camera, how each camera stands, and its latest frames."""

import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import orjson

from ...video.cameras.config import CameraConfig
from ...video.cameras.status import Status
from ...video.frames import Event, FrameResult
from .messages import Assignment, CameraFrame

CAMERAS_EACH = 8  # for a host, which at 25 frames a second then has 5 ms for each frame
KEPT_FRAMES = 8192  # for replicas that are behind
MOVING = "the camera is passing to another host"


@dataclass
class CameraState:
    """A host's account of a camera. It is all that another host needs to carry on."""

    status: Status = field(default_factory=Status)
    inside: tuple[tuple[Event, float], ...] = ()  # entries that have no exit yet, with their times
    last_frame: tuple[int, float] = (0, 0.0)  # its number and its time
    host: str | None = None


class Cameras:
    def __init__(self, states: dict[str, CameraState]) -> None:
        self.configs: Mapping[str, CameraConfig] = {}
        self.states = states
        self._received: dict[str, int] = {}  # by host, the number of its latest frame
        self._frames: deque[CameraFrame] = deque(maxlen=KEPT_FRAMES)
        self.latest = time.time_ns()  # a frame's number; none is used again after a restart

    def configure(self, configs: Mapping[str, CameraConfig]) -> None:
        self.configs = configs
        for name in configs.keys() - self.states.keys():
            self.states[name] = CameraState()

    def assignments(self, host: str) -> dict[str, Assignment]:
        return {
            name: Assignment(config, self.states[name].status)
            for name, config in self.configs.items()
            if self.states[name].host == host
        }

    def hosts_wanted(self, hosts: Collection[str]) -> int:
        """How many more there must be, for the cameras that are no local device."""
        count = sum(not config.is_device for config in self.configs.values())
        return math.ceil(count / CAMERAS_EACH) - len(hosts) if self.unassigned(False) else 0

    def unassigned(self, devices: bool) -> list[str]:
        return [
            name
            for name, config in self.configs.items()
            if config.is_device == devices and not self.states[name].host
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
                self._add(frame)
        for name, state in states.items():
            if self._is_held(name, host):
                self.states[name] = replace(state, host=host)

    def release(self, host: str, cause: str | None = None) -> None:
        """The host is gone. One that died could not end its tracks, so that is done here."""
        self._received.pop(host, None)
        for name, state in self.states.items():
            if state.host == host:
                status = state.status.not_live("down" if cause else "connecting", cause or MOVING)
                if state.inside and status.size:
                    ended = state.last_frame[1]
                    exits = [
                        replace(
                            entry, kind="exit", direction="out", seconds=round(ended - since, 3)
                        )
                        for entry, since in state.inside
                    ]
                    counts = status.counts, status.counts_by_class
                    last = FrameResult(*status.size, [], *state.last_frame, exits, *counts)
                    self._add(CameraFrame(0, name, orjson.dumps(last.to_json()), has_events=True))
                self.states[name] = CameraState(status, last_frame=state.last_frame)

    def frames_after(self, number: int, cameras: Collection[str]) -> list[CameraFrame]:
        newer = itertools.takewhile(lambda frame: frame.number > number, reversed(self._frames))
        return [frame for frame in newer if frame.camera in cameras][::-1]

    def _is_held(self, name: str, host: str) -> bool:
        return name in self.states and self.states[name].host == host

    def _add(self, frame: CameraFrame) -> None:
        self.latest += 1
        self._frames.append(frame._replace(number=self.latest))
