"""Measures how well a server follows many RTSP cameras.

    python -m tools.cameras MODEL.cfg CLIP.mp4 --cameras 64 -- --backend fused

It starts mediamtx, which must be on PATH, and a server, both on this machine. Every camera plays
the first seconds of the clip as H.264, out of step with the others. One client reads each
camera's events. What follows `--` is given to `yoloserve serve`.

Tracking takes time for each box, so see that `boxes_per_frame` is that of a real scene. For a model
that finds nothing in the clip, give a photo in its place, which is then slid to and fro.
"""

import itertools
import json
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated
from urllib.parse import urljoin

import av
import cv2
import numpy as np
import psutil
import requests
import typer

from yoloserve.service.settings import parse_size

from ..peers.servers import OURS, serving
from .events import listen
from .rtsp import Publisher, encode, rtsp_server

CLIP_SECONDS, KEYFRAME_SECONDS = 10, 2
LIVE_SECONDS = 300  # for all cameras to come up
SETTLE_SECONDS = 5
LATE_SECONDS = 2  # for the events of the last frames
CLIENTS = 2  # processes that read events, apart from this one, which is busy playing the cameras
SLIDE_PIXELS = 2  # in each frame


def pictures(clip: Path, count: int, size: tuple[int, int]) -> Iterator[np.ndarray]:
    if cv2.haveImageReader(str(clip)):
        photo = cv2.resize(cv2.imread(str(clip)), size)
        for index in range(count):
            yield np.roll(photo, SLIDE_PIXELS * min(index, count - index), axis=1)
        return
    with av.open(str(clip)) as container:
        for frame in itertools.islice(container.decode(video=0), count):
            yield cv2.resize(frame.to_ndarray(format="bgr24"), size)


def wait_until_live(url: str) -> None:
    deadline = time.monotonic() + LIVE_SECONDS
    while waiting := [one for one in states(url) if one["state"] != "live"]:
        if time.monotonic() > deadline:
            raise SystemExit(f"{len(waiting)} cameras are not live: {waiting[0]['error']}")
        time.sleep(1)


def states(url: str) -> list[dict]:
    return requests.get(url, timeout=60).json()["cameras"]


def measure(
    url: str, publishers: dict[str, Publisher], seconds: int, clients: Executor
) -> dict[str, float]:
    """A frame counts as dropped if it was sent and gave no event, wherever it was lost."""

    def totals() -> np.ndarray:
        sent, now = sum(one.sent for one in publishers.values()), time.time()
        return np.array([now, sent, sum(one["dropped"] for one in states(url))])

    urls = [f"{url}/{name}/events" for name in publishers]
    until = time.time() + SETTLE_SECONDS + seconds + LATE_SECONDS
    listening = [clients.submit(listen, urls[index::CLIENTS], until) for index in range(CLIENTS)]
    time.sleep(SETTLE_SECONDS)
    for publisher in publishers.values():
        publisher.most_late = 0
    psutil.cpu_percent()
    before = totals()
    time.sleep(seconds)
    after, cpu = totals(), psutil.cpu_percent()
    most_late = max(one.most_late for one in publishers.values())
    arrivals = (one for client in listening for one in client.result())
    counted = [one for one in arrivals if before[0] <= one.time < after[0]]
    if not counted:
        raise SystemExit(f"no event came in {seconds} s")
    ms = [1e3 * one.delay for one in counted]
    elapsed, sent, dropped = (after - before).tolist()
    return {
        "frames_sent": int(sent),
        "events_per_second": round(len(ms) / elapsed, 1),
        "share_dropped": round(max(0, 1 - len(ms) / sent), 4),
        "share_dropped_by_server_count": round(dropped / sent, 4),
        "p50_ms": round(np.percentile(ms, 50), 1),
        "p99_ms": round(np.percentile(ms, 99), 1),
        "boxes_per_frame": round(sum(one.boxes for one in counted) / len(counted), 1),
        "cpu_percent": cpu,
        # If this is large, the machine could not even play the cameras, and the rest means little.
        "latest_send_ms": round(1e3 * most_late, 1),
    }


def main(
    cfg: Path,
    clip: Path,
    serve_options: Annotated[list[str] | None, typer.Argument()] = None,
    cameras: int = 64,
    size: str = "1920x1080",
    fps: int = 25,
    seconds: int = 60,
) -> None:
    width, height = parse_size(size)
    played = encode(
        pictures(clip, CLIP_SECONDS * fps, (width, height)), fps, KEYFRAME_SECONDS * fps
    )
    with ExitStack() as stack:
        clients = stack.enter_context(ProcessPoolExecutor(CLIENTS, get_context("spawn")))
        host = stack.enter_context(rtsp_server())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        publishers, entries = {}, {}
        for number in range(cameras):
            name, url = f"camera{number}", f"rtsp://{host}/camera{number}"
            # This spreads the keyframes, and also the frames within the time of one.
            delay = (KEYFRAME_SECONDS + 1 / fps) * number / cameras
            publishers[name] = stack.enter_context(Publisher(url, played, delay))
            entries[name] = {"url": url, "lines": {"middle": [width / 2, 0, width / 2, height]}}
        (folder / "cameras.yaml").write_text(json.dumps({"cameras": entries}))
        cv2.imwrite(str(folder / "photo.jpg"), next(pictures(clip, 1, (width, height))))
        command = (*OURS, "--cameras", str(folder / "cameras.yaml"), *(serve_options or ()))
        server = stack.enter_context(serving(command, cfg, folder / "photo.jpg"))
        url = urljoin(server.url, "/cameras")
        wait_until_live(url)
        figures = measure(url, publishers, seconds, clients)
    bits = 8 * fps * sum(map(len, played.packets)) / len(played.packets)
    setting = {"cameras": cameras, "size": size, "fps": fps, "mbit_each": round(bits / 1e6, 2)}
    print(json.dumps(setting | figures, indent=2))


if __name__ == "__main__":
    typer.run(main)
