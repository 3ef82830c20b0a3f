"""Measures how much other clients' costly requests slow a small photo.

    python -m tools.fairness MODEL.cfg PHOTO.jpg

It starts a server on this machine. One client sends the photo now and then: first alone, and then
beside each load in turn. A load's clients send their request again as soon as it is answered.
"""

import os
import secrets
import statistics
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin

import cv2
import numpy as np
import requests
import typer
from urllib3 import encode_multipart_formdata

from yoloserve.service.imaging.jpeg import MAX_SCANS

from .peers.servers import OURS, serving

PAUSE_SECONDS = 0.1  # between the photo's requests
RAMP_SECONDS = 1  # for a load to fill the server's queues


@dataclass(frozen=True)
class Load:
    name: str
    clients: int
    body: bytes
    path: str = "/detect"
    content_type: str = "image/jpeg"
    has_key: bool = True


def loads(photo: bytes, clients: int) -> Iterator[Load]:
    small = cv2.imdecode(np.frombuffer(photo, np.uint8), cv2.IMREAD_COLOR)
    large = cv2.resize(small, (4000, 4000))
    large_jpeg = cv2.imencode(".jpg", large)[1].tobytes()
    yield Load("the same photo", clients, photo)
    for count in (clients, 10):
        yield Load("16 megapixels in tiles of 640", count, large_jpeg, path="/detect?tile=640")
    for size, picture in (("small", small), ("16 megapixels", large)):
        yield Load(f"{size}, {MAX_SCANS - 1} scans", clients, with_scans(picture, MAX_SCANS - 1))
        # A blank picture's scans take a few bytes each, so thousands fit in a small file.
        yield Load(f"{size}, 5,000 scans", clients, with_scans(np.zeros_like(picture), 5000))
    for size, image in (("the photo", photo), ("32 MiB", bytes(32 << 20))):
        body, content_type = encode_multipart_formdata({"image": ("photo.jpg", image)})
        route = "/v1/vision/detection"
        yield Load(f"{size} without the key", 10, body, route, content_type, has_key=False)
    body, content_type = encode_multipart_formdata([("image", ("photo.jpg", photo))] * 64)
    yield Load("64 images", 1, body, content_type=content_type)


def with_scans(picture: np.ndarray, count: int) -> bytes:
    """OpenCV writes a progressive JPEG in 10 scans. This repeats the last one."""
    data = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_PROGRESSIVE, 1])[1].tobytes()
    last_scan, end_marker = data[data.rindex(b"\xff\xda") : -2], data[-2:]
    return data[:-2] + last_scan * (count - 10) + end_marker


def send_until(stop: threading.Event, load: Load, url: str, key: str) -> Counter[int | str]:
    headers = {"Content-Type": load.content_type}
    if load.has_key:
        headers["Authorization"] = f"Bearer {key}"
    statuses: Counter[int | str] = Counter()
    with requests.Session() as session:
        while not stop.is_set():
            try:
                reply = session.post(
                    urljoin(url, load.path), load.body, headers=headers, timeout=600
                )
                statuses[reply.status_code] += 1
            except requests.ConnectionError:
                statuses["closed"] += 1
    return statuses


def time_photo(photo: bytes, url: str, key: str, seconds: float) -> list[float]:
    """Each request's milliseconds. A refusal raises, as it would pass for a quick answer."""
    times, until = [], time.perf_counter() + seconds
    with requests.Session() as session:
        session.headers["Authorization"] = f"Bearer {key}"
        while (started := time.perf_counter()) < until:
            session.post(url, photo, timeout=600).raise_for_status()
            times.append(1000 * (time.perf_counter() - started))
            time.sleep(PAUSE_SECONDS)
    return times


def time_photo_beside(
    load: Load, photo: bytes, url: str, key: str, seconds: float
) -> tuple[list[float], Counter[int | str]]:
    """The photo's times, and the statuses that the load got."""
    stop = threading.Event()
    with ThreadPoolExecutor(load.clients) as pool:
        clients = [pool.submit(send_until, stop, load, url, key) for _ in range(load.clients)]
        try:
            time.sleep(RAMP_SECONDS)
            times = time_photo(photo, url, key, seconds)
        finally:
            stop.set()
    return times, sum((client.result() for client in clients), Counter())


def summary(times: list[float], alone: float) -> str:
    median, worst = statistics.median(times), max(times)
    return (
        f"median {median:.0f} ms ({median / alone:.1f} x), "
        f"worst of {len(times)} {worst:.0f} ms ({worst / alone:.1f} x)"
    )


def main(cfg: Path, photo: Path, seconds: float = 10, clients: int = 3, only: str = "") -> None:
    """--only keeps the loads whose names hold that text."""
    data = photo.read_bytes()
    key = os.environ["YOLOSERVE_API_KEY"] = secrets.token_hex()
    with serving(OURS, cfg, photo, headers={"Authorization": f"Bearer {key}"}) as server:
        time_photo(data, server.url, key, seconds=2)  # to warm up
        times = time_photo(data, server.url, key, seconds)
        alone = statistics.median(times)
        print(f"alone: {summary(times, alone)}", flush=True)
        for load in loads(data, clients):
            if only in load.name:
                times, statuses = time_photo_beside(load, data, server.url, key, seconds)
                name = f"{load.clients} x {load.name} ({len(load.body) / 2**20:.1f} MiB)"
                print(f"{name}: {summary(times, alone)}; they got {dict(statuses)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
