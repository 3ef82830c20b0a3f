"""Whether memory and the time for a frame stay level.

    python -m tools.tracking.memory

First an hour's video goes through `Detector.track`, with the tests' tiny model. Twelve squares show
for a moment, and then stay away for long enough that their tracks end. Then the tracker and the
counters alone get 100,000 short tracks, ten at a time.
"""

import argparse
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import psutil

from tests.service.video.clips import write_clip
from tests.support.models import blob_picture, write_blob_model
from yoloserve.service import Detector
from yoloserve.service.query import Query
from yoloserve.service.results import Detections, ImageResult
from yoloserve.service.video.frames import FrameResult
from yoloserve.service.video.regions import parse_regions
from yoloserve.service.video.scene import Scene

RATE, SHOWN, HIDDEN = 25, 20, 60
LINE, ZONE = "door=96,0,96,128", "yard=0,0,192,0,192,128,0,128"


def write_long_clip(folder: Path, count: int) -> Path:
    squares = blob_picture(*((row % 3, column, row) for column in (0, 2, 4) for row in range(4)))
    pictures = [squares] * SHOWN + [blob_picture()] * HIDDEN
    path = write_clip(folder / "long.ts", pictures, [n / RATE for n in range(len(pictures))])
    path.write_bytes(path.read_bytes() * (count // len(pictures)))  # MPEG-TS can be joined so
    return path


def short_tracks(count: int) -> Iterator[FrameResult]:
    """Each lasts three frames, and its successors are in other rows until it has ended."""
    scene = Scene(["object"], Query(), parse_regions(LINE, ZONE))
    for index in range(count):
        top = index // 3 % 4 * 38
        boxes = np.array([[left, top, left + 8, top + 8] for left in range(0, 190, 19)], np.float32)
        found = Detections(np.zeros(10, int), np.full(10, 0.9, np.float32), boxes)
        yield scene.update(ImageResult(192, 128, found, {}), index * 0.3)


def watch(results: Iterable[FrameResult], count: int) -> None:
    tracks, every, since = 0, count // 5, time.process_time()
    for result in results:
        tracks = max([tracks, *(found.track_id or 0 for found in result.detections)])
        if result.frame % every == 0:
            resident, now = psutil.Process().memory_info().rss / 2**20, time.process_time()
            print(
                f"{result.frame:7} frames {tracks:7} tracks {resident:7.1f} MiB "
                f"{1e3 * (now - since) / every:5.2f} ms of CPU a frame",
                flush=True,
            )
            since = now


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=60)
    count = parser.parse_args().minutes * 60 * RATE
    with tempfile.TemporaryDirectory() as name, Detector(write_blob_model(Path(name))) as detector:
        watch(detector.track(write_long_clip(Path(name), count), lines=LINE, zones=ZONE), count)
    watch(short_tracks(30_000), 30_000)


if __name__ == "__main__":
    main()
