"""The times of a video's frames, and whether they reach the end that its header promises."""

from fractions import Fraction

import av
from av.container import InputContainer


class Clock:
    """Gives each frame its stored time. Where that is missing or runs back, time goes on evenly."""

    def __init__(self, rate: Fraction, by_dts: bool) -> None:
        """`by_dts` is for AVI, which stores no times to show frames at, but only their order."""
        self._step, self._by_dts = 1 / rate, by_dts
        self._origin: Fraction | None = None
        self._time = -self._step

    def time_of(self, frame: av.VideoFrame) -> float:
        ticks = frame.dts if self._by_dts else frame.pts
        if ticks is None or not frame.time_base:
            self._time += self._step
            return float(self._time)
        stored = ticks * frame.time_base
        if self._origin is None or stored - self._origin <= self._time:
            self._origin = stored - (self._time + self._step)
        self._time = stored - self._origin
        return float(self._time)


class Extent:
    """How far in time the packets have come. FFmpeg ends a cut file as it does a whole one."""

    def __init__(self) -> None:
        self._end = 0.0  # of any stream
        self._video_time = self._longest_gap = 0.0

    def note(self, packet: av.Packet, is_video: bool) -> None:
        if packet.pts is None or not packet.time_base:
            return
        tick = float(packet.time_base)
        self._end = max(self._end, (packet.pts + (packet.duration or 0)) * tick)
        if is_video:
            self._longest_gap = max(self._longest_gap, packet.pts * tick - self._video_time)
            self._video_time = max(self._video_time, packet.pts * tick)

    def falls_short_of(self, container: InputContainer, stream: av.VideoStream) -> bool:
        """Whether the header promises more. Formats such as MPEG-TS promise nothing."""
        kind = container.format.name.partition(",")[0]
        if kind == "mov" and container.size:
            return any(
                entry.pos + entry.size > container.size for entry in stream.index_entries[-1:]
            )
        if kind == "avi":
            missing = (stream.frames - 1) * float(stream.time_base or 0) - self._video_time
        elif kind in ("matroska", "flv"):
            missing = (container.duration or 0) / av.time_base - self._end
        else:
            return False
        return missing > 1.5 * self._longest_gap + 0.01
