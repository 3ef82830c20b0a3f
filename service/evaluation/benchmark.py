"""Measures a pipeline, or a running server, under clients that each wait for their answer."""

import http.client
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import urlsplit

import numpy as np

from ..errors import BadOption, Busy, RequestError

STAGES = ("queue", "decode", "resize", "network", "nms")

Call = Callable[[], Mapping[str, float]]  # sends one image, and gives its seconds by stage


@dataclass(frozen=True)
class Measurement:
    clients: int
    images_per_second: float
    shed: int
    latency_ms: dict[str, float]
    stages_ms: dict[str, float]


def measure(call: Call, clients: int, seconds: float) -> Measurement:
    def client(deadline: float) -> list[tuple[float, Mapping[str, float] | None]]:
        samples: list[tuple[float, Mapping[str, float] | None]] = []
        while (started := time.perf_counter()) < deadline or not samples:
            try:
                stages = call()
            except Busy:
                stages = None
            samples.append((time.perf_counter() - started, stages))
        return samples

    with ThreadPoolExecutor(clients) as pool:
        for length in (seconds / 10, seconds):  # the first round warms up
            began = time.perf_counter()
            samples = [s for own in pool.map(client, [began + length] * clients) for s in own]
    elapsed = time.perf_counter() - began
    served = [(latency, stages) for latency, stages in samples if stages is not None]
    if not served:
        raise Busy("the server shed every request")
    totals = Counter[str]()
    for _, stages in served:
        totals.update(stages)
    latencies = 1e3 * np.array([latency for latency, _ in served])
    return Measurement(
        clients=clients,
        images_per_second=round(len(served) / elapsed, 1),
        shed=len(samples) - len(served),
        latency_ms={f"p{p}": round(float(np.percentile(latencies, p)), 2) for p in (50, 90, 99)},
        stages_ms={s: round(1e3 * totals[s] / len(served), 3) for s in STAGES if s in totals},
    )


def over_http(url: str, image: bytes, key: str | None) -> Call:
    """`url` is a server's address, or its /detect with a query."""
    parts, own = urlsplit(url if "//" in url else f"http://{url}"), threading.local()
    kinds = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}
    if parts.scheme not in kinds or not parts.hostname:
        raise BadOption(f"--url is {url!r}; write it like http://127.0.0.1:8000")
    path = f"{parts.path.rstrip('/').removesuffix('/detect')}/detect?{parts.query}"
    headers = {"Authorization": f"Bearer {key}".encode()} if key else {}

    def call() -> Mapping[str, float]:
        try:
            if not hasattr(own, "connection"):
                own.connection = kinds[parts.scheme](parts.netloc, timeout=120)
            own.connection.request("POST", path, image, headers)
            reply = own.connection.getresponse()
            body = reply.read()
        except (OSError, http.client.HTTPException) as error:
            raise RequestError(f"no answer from {url}: {error}. Is the server running?") from None
        if reply.status != 200:
            fault = Busy if reply.status in (429, 503) else RequestError
            raise fault(f"{url} answered {reply.status}: {body[:300].decode(errors='replace')}")
        timings = re.findall(r"(\w+);dur=([\d.]+)", reply.getheader("Server-Timing", ""))
        return {stage: float(duration) / 1e3 for stage, duration in timings}

    return call
