"""The times of a video's frames, and whether they reach the end that its header promises."""

from collections import deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import islice
from typing import Generic, Protocol, TypeVar

import av
from av.container import InputContainer
from av.format import Flags

from ..errors import RequestError

LEAP = 2.5  # a step in time that is so many times the one before it, or that runs back
MOST_STRAYS = 8  # frames in a row
LONE_SECONDS = 60  # between a broadcast's first or last frame and the rest


class Stamped(Protocol):
    @property
    def pts(self) -> int | None: ...
    @property
    def dts(self) -> int | None: ...
    @property
    def time_base(self) -> Fraction | None: ...


AnyFrame = TypeVar("AnyFrame", bound=Stamped)


class Clock(Generic[AnyFrame]):
    """Gives each frame its stored time. Where that is missing or runs back, time goes on evenly.

    So it does over stray stamps: those that leap away, while the next ones come back. To tell
    them from a real pause, a few frames are held back after each leap.
    """

    def __init__(self, rate: Fraction, container: InputContainer) -> None:
        self._by_dts = container.format.name == "avi"  # it stores only the frames' order
        self._is_broadcast = Flags.ts_discont in Flags(container.format.flags)
        self._usual_step = self._step = 1 / rate
        self._time = -self._step
        self._stamp: Fraction | None = None  # that belongs to that time
        self._held: deque[tuple[Fraction | None, AnyFrame]] = deque()

    def timed(self, frames: Iterable[AnyFrame]) -> Iterator[tuple[float, AnyFrame]]:
        try:
            for frame in frames:
                ticks = frame.dts if self._by_dts else frame.pts
                stamp = ticks * frame.time_base if ticks is not None and frame.time_base else None
                self._held.append((stamp, frame))
                yield from self._release(has_ended=False)
        except RequestError:  # a bad end follows the good frames
            yield from self._release(has_ended=True)
            raise
        yield from self._release(has_ended=True)

    def _release(self, has_ended: bool) -> Iterator[tuple[float, AnyFrame]]:
        while self._held:
            stamp, last = self._held[0][0], self._stamp
            if stamp is None or last is None:
                yield self._take(self._usual_step, stamp)
            elif (step := stamp - last) == self._step or not self._is_leap(step):
                self._usual_step = step  # a stray stamp also spoils the stated rate
                yield self._take(step, stamp)
            elif back := self._way_back(last, stamp):
                strays, step = back
                for number in range(1, strays + 1):
                    yield self._take(step, last + number * step)
            elif has_ended or len(self._held) > MOST_STRAYS:
                is_pause = stamp > last and not self._parts_a_lone_frame(stamp, stamp - last)
                yield self._take(stamp - last if is_pause else self._usual_step, stamp)
            else:
                return

    def _take(self, step: Fraction, stamp: Fraction | None) -> tuple[float, AnyFrame]:
        if stamp is None and self._stamp is not None:
            stamp = self._stamp + step
        self._time, self._step, self._stamp = self._time + step, step, stamp
        return float(self._time), self._held.popleft()[1]

    def _is_leap(self, step: Fraction) -> bool:
        return not 0 < step <= LEAP * self._step

    def _way_back(self, last: Fraction, first: Fraction) -> tuple[int, Fraction] | None:
        """How many of the held frames are strays, and the step that spreads them evenly."""
        before = first
        for strays, (stamp, _) in enumerate(islice(self._held, 1, None), 1):
            if stamp is not None:
                if 0 < stamp - last < abs(first - last) and self._is_leap(stamp - before):
                    return strays, (stamp - last) / (strays + 1)
                before = stamp
        return None

    def _parts_a_lone_frame(self, stamp: Fraction, step: Fraction) -> bool:
        """At either end, no way back shows a stray. Only formats such as MPEG-TS have them."""
        if not self._is_broadcast or step < LONE_SECONDS:
            return False
        if len(self._held) == 1:
            return True
        following = self._held[1][0]
        return self._time == 0 and following is not None and LEAP * (following - stamp) < step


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
