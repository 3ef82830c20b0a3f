"""The packets that wait for the decoder. If it is too slow, the oldest are dropped."""

import threading
from collections import deque

import av

# A packet needs those before it, back to a keyframe. So it costs nothing to drop the packets before
# a keyframe, but to drop any others is to go blind until the next.
LATE_SECONDS, TOO_LATE_SECONDS = 0.2, 1.0
MOST_PACKETS = 256


class Backlog:
    def __init__(self) -> None:
        self._packets: deque[tuple[av.Packet, float]] = deque()  # each with its time of arrival
        self._needs_keyframe = True
        self._has_begun = False  # what comes before the first keyframe was never ours to drop
        self._dropped = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._packets)

    def put(self, packet: av.Packet, now: float) -> None:
        with self._lock:
            lag = now - self._packets[0][1] if self._packets else 0
            limit = LATE_SECONDS if packet.is_keyframe else TOO_LATE_SECONDS
            if lag > limit or len(self._packets) >= MOST_PACKETS:
                self._dropped += len(self._packets)
                self._packets.clear()
                self._needs_keyframe = True
            if packet.is_keyframe:
                self._needs_keyframe, self._has_begun = False, True
            if not self._needs_keyframe:
                self._packets.append((packet, now))
            elif self._has_begun:
                self._dropped += 1

    def take(self) -> tuple[av.Packet, float] | None:
        with self._lock:
            return self._packets.popleft() if self._packets else None

    def take_dropped(self) -> int:
        """How many were dropped since the last call."""
        with self._lock:
            dropped, self._dropped = self._dropped, 0
        return dropped
