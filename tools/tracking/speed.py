"""The frames a second of `track`, against those of `detect` on the same frames as JPEG files.

    python -m tools.tracking.speed CLIP --model yolov4-tiny

The two take turns on one pipeline, so that neither the start nor a change of load favours one.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import av
import cv2
import orjson

from yoloserve.engines.terminal import stderr
from yoloserve.service.cli.common import pipeline_of
from yoloserve.service.cli.files import detect_files
from yoloserve.service.imaging.decode import MAX_PIXELS
from yoloserve.service.query import Query
from yoloserve.service.settings import Settings
from yoloserve.service.video.regions import parse_regions
from yoloserve.service.video.scene import Scene
from yoloserve.service.video.sources import open_source
from yoloserve.service.video.tracking import Tracking


def excerpt(clip: Path, count: int, folder: Path) -> tuple[Path, list[Path]]:
    """The first frames, as a video that is not encoded anew, and as pictures."""
    video, pictures = folder / "excerpt.mkv", []
    with av.open(str(clip)) as source, av.open(str(video), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0], opaque=True)
        for packet in islice(source.demux(video=0), count):
            packet.stream = stream
            target.mux(packet)
    with av.open(str(video)) as source:
        for frame in source.decode(video=0):
            pictures.append(folder / f"{len(pictures)}.jpg")
            cv2.imwrite(str(pictures[-1]), frame.to_ndarray(format="bgr24"))
    return video, pictures


def timed(work: Callable[[], None]) -> tuple[float, float]:
    """Its seconds by the clock, and of CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - wall, time.process_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--model", default="yolov4-tiny")
    parser.add_argument("--frames", type=int, default=60, help="in each turn")
    parser.add_argument("--turns", type=int, default=5)
    given = parser.parse_args()
    stderr.quiet = True
    pipeline = pipeline_of(Settings(model=[given.model]))
    labels = pipeline.model.labels
    regions = parse_regions("door=384,0,384,576", "yard=100,100,500,100,500,400,100,400")

    def detect() -> None:
        for file in detect_files({pipeline: Query()}, pictures, MAX_PIXELS):
            orjson.dumps(file.results[0].to_json(file.path.name, labels))

    def track() -> None:
        scene = Scene(labels, Query(), regions)
        for _, result in Tracking(pipeline, open_source(video), scene).run():
            orjson.dumps(result.to_json())

    with tempfile.TemporaryDirectory() as folder:
        video, pictures = excerpt(given.clip, given.frames, Path(folder))
        detect()  # warms the model up
        turns = [(timed(detect), timed(track)) for _ in range(given.turns)]
    for index, clock in enumerate(("by the clock", "of CPU time")):
        rates = [[len(pictures) / seconds[index] for seconds in turn] for turn in turns]
        detecting, tracking = map(statistics.median, zip(*rates, strict=True))
        shares = sorted(second / first for first, second in rates)
        print(
            f"frames a second {clock}: detect {detecting:.1f}, track {tracking:.1f}; "
            f"{statistics.median(shares):.0%} (turns from {shares[0]:.0%} to {shares[-1]:.0%})"
        )


if __name__ == "__main__":
    main()
