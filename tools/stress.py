"""Sends a server huge requests, and prints what it answered and how much memory it took.

    python -m tools.stress MODEL.cfg PHOTO.jpg

Run it in a cgroup to hold the server to a memory limit.
"""

import math
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from urllib.parse import urljoin

import cv2
import requests

from .peers.servers import OURS, Running, serving


def watched(name: str, server: Running, work: Callable[[], object]) -> None:
    peak, started = 0, time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(work)
        while not wait([outcome], 0.1).done:
            peak = max(peak, server.host_mib())
    print(f"{name}: {outcome.result()} in {time.perf_counter() - started:.1f} s, peak {peak} MiB")


def tally(statuses: Iterable[object]) -> dict:
    return dict(Counter(statuses))


def main(cfg: Path, photo: Path) -> None:
    with serving(OURS, cfg, photo) as server:
        for _ in range(100):  # the first answer can come before the proxy knows of the replica
            if requests.get(urljoin(server.url, "readyz"), timeout=60).ok:
                break
            time.sleep(0.1)

        def post(data: object) -> int | str:
            try:
                return requests.post(server.url, data, timeout=600).status_code
            except requests.ConnectionError:
                return "closed"

        watched("2 GiB, chunked", server, lambda: post(bytes(1 << 20) for _ in range(2048)))
        for megapixels, count in ((12.5, 1), (50, 1), (200, 1), (200, 20)):
            side = round(math.sqrt(megapixels * 1e6))
            large = cv2.imencode(".jpg", cv2.resize(cv2.imread(str(photo)), (side, side)))[
                1
            ].tobytes()
            with ThreadPoolExecutor(count) as pool:
                name = f"{count} x {megapixels} megapixels ({len(large) >> 20} MiB)"
                watched(name, server, partial(tally, pool.map(post, [large] * count)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
