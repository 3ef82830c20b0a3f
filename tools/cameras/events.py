"""Reads cameras' events, and notes how late each one is."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import orjson
import requests


class Arrival(NamedTuple):
    time: float  # at which the frame arrived at the server
    delay: float  # from then until its event came here
    boxes: int


def _listen(url: str, arrivals: list[Arrival], until: float) -> None:
    with suppress(requests.RequestException), requests.get(url, stream=True, timeout=60) as reply:
        for line in reply.iter_lines(chunk_size=None):
            if time.time() > until:
                return
            if line.startswith(b"data:"):
                frame = orjson.loads(line[5:])
                delay = time.time() - frame["time"]
                arrivals.append(Arrival(frame["time"], delay, len(frame["detections"])))


def listen(urls: Sequence[str], until: float) -> list[Arrival]:
    """The events that come before that Unix time."""
    arrivals: list[Arrival] = []
    for url in urls:
        threading.Thread(target=_listen, args=[url, arrivals, until], daemon=True).start()
    time.sleep(max(0, until - time.time()))
    return arrivals.copy()
