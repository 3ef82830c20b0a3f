"""The order in which requests are served."""

from collections import deque
from collections.abc import Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Turns(Generic[T]):
    """A queue in which requests take turns, an item each. It is not safe across threads.

    Every second turn goes to a request that has just come, and the others go round those that have
    had one. So a photo passes any number of tiled requests, and no stream of photos stops them.
    """

    def __init__(self) -> None:
        self._items: dict[Hashable, deque[T]] = {}
        self._new: deque[Hashable] = deque()
        self._old: deque[Hashable] = deque()
        self._new_is_next = True
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def put(self, request: Hashable, item: T) -> None:
        if request not in self._items:
            self._items[request] = deque()
            self._new.append(request)
        self._items[request].append(item)
        self._count += 1

    def take(self) -> T:
        from_new = bool(self._new) and (self._new_is_next or not self._old)
        self._new_is_next = not from_new
        request = (self._new if from_new else self._old).popleft()
        items = self._items[request]
        item = items.popleft()
        self._count -= 1
        if items:
            self._old.append(request)
        else:
            del self._items[request]
        return item
