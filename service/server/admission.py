"""The limits on what a replica takes on: images, bodies in memory, and clients without the key.

Only the event loop uses these classes, which is why their counts need no lock.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..errors import Busy, Full

NEARLY_FULL = 7 / 8
# The bodies in memory add up to at most this many of the largest size.
BODIES_WITH_KEY, BODIES_WITHOUT_KEY = 4, 2
# Stalled uploads get no reply, and only replies tell the proxy that there is room besides them. It
# refuses others from 200 requests in a second, so the first is best displaced well before that.
UPLOADS_WITHOUT_KEY = 128
REFUSALS_PER_SECOND, REFUSED_BYTES_PER_SECOND = 50, 32 << 20
REFUSED_PARSING_SHARE = 0.05  # of the event loop's time
MOST_WAITING_REFUSALS, LONGEST_WAIT_SECONDS = 256, 10


class ImageQueue:
    """Counts the images that have been accepted and not yet answered.

    The largest request takes one place only. Otherwise a request with as many images as there are
    places would get in only when the queue is empty, and would then keep everyone else out.
    """

    def __init__(self, places: int) -> None:
        self.places = places
        self.images = 0
        self._batches: list[int] = []  # the sizes of the requests with more than one image

    @contextmanager
    def admit(self, images: int) -> Iterator[None]:
        self._check_room(images)
        self.images += images
        if images > 1:
            self._batches.append(images)
        try:
            yield
        finally:
            self.images -= images
            if images > 1:
                self._batches.remove(images)

    def _check_room(self, images: int) -> None:
        largest = max(self._batches, default=1)
        taken = self.images - (largest - 1)
        needed = min(images, largest)  # if it is the new largest, the old one now counts in full
        nearly_full = NEARLY_FULL * self.places
        # The last places are kept for single images, so that batches cannot shut those out.
        if taken + needed > (self.places if needed == 1 else nearly_full):
            kind = Full if taken >= nearly_full else Busy
            raise kind("the server is busy; try again shortly")


class Displaced(Busy):
    """An upload that had yet to show the key was stopped, to make room for others."""

    def __init__(self) -> None:
        super().__init__(
            "the server is busy with uploads that have not shown the API key; try again, or send "
            "the key ahead of the image"
        )


@dataclass(slots=True, eq=False)
class Body:
    """One request's share of the memory."""

    has_key: bool  # its client has shown the key, or the server needs none
    size: int = 0
    started: float = field(default_factory=time.monotonic)
    displaced: bool = False


class Bodies:
    """Bounds the bytes of the bodies in memory.

    DeepStack's clients send the key after the image, so a body has to be kept before it is known
    whose it is. Such bodies have a budget of their own. When that is used up, an upload under way
    is displaced: were the newcomer refused, a few stalled uploads would shut all real clients out.
    """

    def __init__(self, largest: int, places: int) -> None:
        """As many real clients may be uploading at once as the queue has `places`."""
        self.largest = largest
        self._most_without_key = max(UPLOADS_WITHOUT_KEY, places)
        self._free_with_key = BODIES_WITH_KEY * largest
        self._free_without_key = BODIES_WITHOUT_KEY * largest
        self._uploads_with_key: set[Body] = set()
        self._uploads_without_key: dict[Body, Callable[[], None]] = {}  # oldest first

    @property
    def uploading(self) -> int:
        return len(self._uploads_with_key) + len(self._uploads_without_key)

    def start_upload(self, body: Body, interrupt: Callable[[], None]) -> None:
        """`interrupt` is called if the upload is displaced."""
        if body.has_key:
            self._uploads_with_key.add(body)
            return
        if len(self._uploads_without_key) == self._most_without_key:
            self._displace(next(iter(self._uploads_without_key)))
        self._uploads_without_key[body] = interrupt

    def take(self, body: Body, size: int) -> bool:
        """Count `size` more bytes for the body, if there is room."""
        if body.has_key:
            if size > self._free_with_key:
                return False
            self._free_with_key -= size
        else:
            while size > self._free_without_key and not body.displaced:
                self._displace(self._costliest())
            if body.displaced:
                raise Displaced
            self._free_without_key -= size
        body.size += size
        return True

    def accept_key(self, body: Body) -> bool:
        """Move an upload to the budget of those with the key, if there is room."""
        if body.size > self._free_with_key:
            return False
        self._free_with_key -= body.size
        self._free_without_key += body.size
        del self._uploads_without_key[body]
        self._uploads_with_key.add(body)
        body.has_key = True
        return True

    def end_upload(self, body: Body) -> None:
        self._uploads_with_key.discard(body)
        self._uploads_without_key.pop(body, None)

    def release(self, body: Body) -> None:
        if body.has_key:
            self._free_with_key += body.size
        else:
            self._free_without_key += body.size
        body.size = 0

    def _costliest(self) -> Body:
        """By size times age, as a real client's upload is both small and quick."""
        now = time.monotonic()
        return max(self._uploads_without_key, key=lambda body: body.size * (now - body.started))

    def _displace(self, body: Body) -> None:
        interrupt = self._uploads_without_key.pop(body)
        body.displaced = True
        self.release(body)
        interrupt()


class Refusals:
    """Spaces out the replies to uploads without the key.

    Receiving one costs as much as receiving a real one, and Ray cannot be made to read slowly. But
    most clients wait for the reply before they send again. One now and then is answered at once.
    """

    def __init__(self) -> None:
        self.waiting = 0
        self._next_turn = 0.0

    @contextmanager
    def turn(self, size: int, parsing_seconds: float) -> Iterator[float]:
        """Gives the seconds for which the reply is to wait."""
        now = time.monotonic()
        wait = min(max(0, self._next_turn - now), LONGEST_WAIT_SECONDS)
        cost = max(
            1 / REFUSALS_PER_SECOND,
            size / REFUSED_BYTES_PER_SECOND,
            parsing_seconds / REFUSED_PARSING_SHARE,
        )
        self._next_turn = now + wait + cost
        if self.waiting >= MOST_WAITING_REFUSALS:  # each holds one of the proxy's connections
            wait = 0
        self.waiting += 1
        try:
            yield wait
        finally:
            self.waiting -= 1
