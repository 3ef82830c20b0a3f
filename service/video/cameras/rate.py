"""A camera's rate of frames: its limit, and whether it is enough to count by."""

from collections import deque

from .frame import Frame, LiveClock

# People are counted as well at 2 frames a second as at 10, and at 1 the error is three times that.
LONG_GAP = 0.6  # seconds
WINDOW_SECONDS, LEAST_GAPS = 10, 2  # of the past that is judged
# These are not. While decoders are being opened, a camera may fall behind and skip to a keyframe.
START_SECONDS = 3
# The share of that time in long gaps. The two differ, so that the warning does not come and go.
WARN_OVER, CLEAR_UNDER = 0.3, 0.1


class RateLimit:
    """Lets `fps` frames a second through, evenly spread. None lets all through."""

    def __init__(self, fps: float | None) -> None:
        self._interval = 1 / fps if fps else 0
        self._clock, self._due = LiveClock(), 0.0

    def admits(self, frame: Frame) -> bool:
        time = self._clock.time_of(frame)
        if time < self._due - self._interval / 2:  # a camera at this very rate is not punctual
            return False
        self._due = max(self._due, time) + self._interval
        return True


class RateCheck:
    """It goes by the gaps, as a fair mean rate can hide seconds with no frame at all."""

    def __init__(self, fps: float | None) -> None:
        self._is_limited = fps is not None and 1 / fps > LONG_GAP / 2
        self._frames: deque[tuple[float, int]] = deque()  # a time, and the total dropped by then
        self._blind_seconds = 0.0
        self._is_low = False
        self._began: float | None = None

    def warning_after(self, time: float, dropped: int) -> str | None:
        """Take the time of each frame that is counted on."""
        self._began = time if self._began is None else self._began
        if time - self._began < START_SECONDS:
            return None
        frames = self._frames
        if frames:
            self._blind_seconds += _if_long(time - frames[-1][0])
        frames.append((time, dropped))
        while len(frames) > LEAST_GAPS + 1 and time - frames[1][0] >= WINDOW_SECONDS:
            oldest, _ = frames.popleft()
            self._blind_seconds -= _if_long(frames[0][0] - oldest)
        seconds = time - frames[0][0]
        if len(frames) > LEAST_GAPS:
            limit = CLEAR_UNDER if self._is_low else WARN_OVER
            self._is_low = self._blind_seconds > limit * max(seconds, WINDOW_SECONDS)
        if not self._is_low:
            return None
        if dropped > frames[0][1]:
            fix = "Frames are dropped: use a smaller model or stream, or fewer cameras"
        elif self._is_limited:
            fix = "Raise its `fps`"
        else:
            fix = "It sends no more: raise the rate in the camera's own settings"
        return (
            f"too few frames to count well: {(len(frames) - 1) / seconds:.1f} a second, with gaps "
            f"of over {LONG_GAP} s, so objects are missed. {fix}"
        )


def _if_long(gap: float) -> float:
    return gap if gap > LONG_GAP else 0
