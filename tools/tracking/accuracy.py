"""The error of the counts over a grid of lines and zones, and IDF1 against `trackers`' ByteTrack.

    python -m venv peer && peer/bin/pip install trackers==2.6.1
    python -m tools.tracking.accuracy CLIP LABELS.txt --peer peer/bin/python --model A --model B

LABELS is in MOTChallenge's text form. That package replaces our OpenCV, so it has its own Python.
Both trackers get the same boxes, those of class 0 above 0.1, and both report those above 0.25 that
have an id. `--cache` keeps each model's boxes for the next run.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

import av
import numpy as np

from yoloserve.service import Detector
from yoloserve.service.query import CONFIDENCE
from yoloserve.service.video.thresholds import WEAK

from .scoring import Rows, Shapes, count_error, crossings, grid, stays, track

STRIDES = {"as it is": 1, "reversed": -1, "half rate": 2}
YS, XS = range(160, 401, 20), range(100, 701, 100)  # of the lines, where PETS's people walk


def detect(clip: Path, model: str, cache: Path | None) -> list[Rows]:
    kept = cache and cache / f"{clip.stem}-{Path(model).stem}.json"
    if kept and kept.exists():
        return json.loads(kept.read_text())
    with Detector(model) as detector:
        results = detector.track(clip, confidence=WEAK, classes=[0])
        frames = [[[d.confidence, *vars(d.box).values()] for d in r.detections] for r in results]
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(frames))
    return frames


def read_labels(path: Path, count: int) -> list[Rows]:
    frames: list[Rows] = [[] for _ in range(count)]
    for frame, number, x, y, width, height, *_ in np.loadtxt(path, delimiter=",").tolist():
        frames[int(frame) - 1].append([number, x, y, x + width, y + height])
    return frames


def zones_of(width: int, height: int) -> Shapes:
    """Nine of half the picture's width and height, which overlap."""
    return {
        f"{x},{y}": (x, y, right, y, right, bottom, x, bottom)
        for x in (0, width // 4, width // 2)
        for y in (0, height // 4, height // 2)
        for right, bottom in [(x + width // 2, y + height // 2)]
    }


def measure(
    found: list[Rows], labels: list[Rows], full_rate: float, stride: int, size: tuple[int, int]
) -> tuple[list[Rows], str]:
    """Our tracks, and their errors against the labels of every frame."""
    lines, zones = grid(YS, XS, *size), zones_of(*size)
    middle = grid([], [size[0] // 2], *size)
    tracked = track(found[::stride], full_rate / abs(stride), size, {**lines, **middle}, zones)
    labels = labels[:: 1 if stride > 0 else -1]
    (name,) = middle
    came, went = (tracked.crossings.pop((name, way), 0) for way in ("in", "out"))
    right, at_middle = crossings(labels, lines), crossings(labels, middle)
    wrong = count_error(tracked.crossings, right)
    stay = statistics.mean(tracked.stays) / statistics.mean(stays(labels, full_rate, zones)) - 1
    return tracked.tracks, (
        f"grid off by {wrong} of {right.total()}, {wrong / right.total():.1%}; {name} {came} in "
        f"and {went} out for {at_middle[name, 'in']} and {at_middle[name, 'out']}; "
        f"time in a zone {stay:+.0%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--model", action="append", required=True)
    parser.add_argument("--peer", help="a Python that has the trackers package, for IDF1")
    parser.add_argument("--cache", type=Path)
    given = parser.parse_args()
    with av.open(str(given.clip)) as container:
        stream = container.streams.video[0]
        decoder = stream.codec_context
        full_rate, size = float(stream.guessed_rate), (decoder.width, decoder.height)

    runs = {}
    for model in given.model:
        found = detect(given.clip, model, given.cache)
        labels = read_labels(given.labels, len(found))
        slow = {f"{rate} a second": max(1, round(full_rate / rate)) for rate in (2, 1)}
        for variant, stride in (STRIDES | slow).items():
            ours, errors = measure(found, labels, full_rate, stride, size)
            name = f"{Path(model).stem}, {variant}"
            print(f"{name}: {errors}", flush=True)
            if variant in STRIDES:
                run = {"found": found[::stride], "labels": labels[::stride], "ours": ours}
                runs[name] = run | {"rate": full_rate / abs(stride)}
    if not given.peer:
        return
    command = [given.peer, Path(__file__).with_name("bytetrack.py"), str(CONFIDENCE)]
    sent = json.dumps(list(runs.values()))
    scores = json.loads(subprocess.check_output(command, input=sent, text=True))
    mean = {name: statistics.mean(run[name] for run in scores) for name in scores[0]}
    for name, run in zip([*runs, "mean"], [*scores, mean], strict=True):
        print(f"{name}:", ", ".join(f"{tracker} {idf1:.3f}" for tracker, idf1 in run.items()))


if __name__ == "__main__":
    main()
