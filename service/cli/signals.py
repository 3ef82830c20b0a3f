"""Lets a command finish its files when it is told to stop."""

import signal
import sys
import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from queue import Empty, SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")

# Windows has no SIGHUP.
STOP_SIGNALS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP")]

POLL_SECONDS = 0.1
CLOSE_SECONDS = 2  # for the step under way; a source that is silent may never finish it

_received: list[int] = []


def _note(number: int, frame: object) -> None:
    _received.append(number)


@contextmanager
def deferred() -> Iterator[None]:
    """Ctrl-C, SIGTERM and SIGHUP wait for the end of the block, or of the outermost one.

    Then the program ends, with the status that a shell gives for that signal, unless the block
    has an error to report. A signal that is ignored, as SIGHUP is under `nohup`, stays ignored.
    """
    if _note not in map(signal.getsignal, STOP_SIGNALS):
        _received.clear()
    before = {
        number: signal.signal(number, _note)
        for number in STOP_SIGNALS
        if signal.getsignal(number) not in (signal.SIG_IGN, _note)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if before and _received:
        sys.exit(128 + _received[0])


def while_running(items: Iterable[Item]) -> Generator[Item, None, None]:
    """The items, until a signal is deferred. For those that never keep the caller waiting long."""
    for item in items:
        yield item
        if _received:
            return


def until_stopped(items: Generator[Item, None, None]) -> Generator[Item, None, None]:
    """The items, until a signal is deferred. Each is made only when it is asked for.

    A thread makes them. Python handles a signal only once its main thread is back from a library,
    and FFmpeg does not come back while a pipe is silent.
    """
    wanted, made = SimpleQueue[bool](), SimpleQueue[Item | Exception]()

    def make() -> None:
        with closing(items):
            while wanted.get():
                try:
                    made.put(next(items))
                except Exception as error:
                    made.put(error)

    thread = threading.Thread(target=make, name="items", daemon=True)
    thread.start()
    try:
        wanted.put(True)
        while not _received:
            try:
                item = made.get(timeout=POLL_SECONDS)
            except Empty:
                continue
            if isinstance(item, StopIteration):
                return
            if isinstance(item, Exception):
                raise item
            yield item
            wanted.put(not _received)
    finally:
        wanted.put(False)
        thread.join(CLOSE_SECONDS)
