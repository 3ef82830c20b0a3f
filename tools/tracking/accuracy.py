"""IDF1 against ByteTrack of the `trackers` package, and the crossings of a line.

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
from yoloserve.service.query import CONFIDENCE, Query
from yoloserve.service.results import Detections, ImageResult
from yoloserve.service.video.regions import Regions, parse_regions
from yoloserve.service.video.scene import Scene
from yoloserve.service.video.thresholds import WEAK

STRIDES = {"as it is": 1, "reversed": -1, "half rate": 2}
Rows = list[list[float]]  # of one frame: a score or an id, and then x1, y1, x2, y2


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


def track(
    frames: list[Rows], rate: float, size: tuple[int, int], regions: Regions
) -> tuple[list[Rows], str]:
    """Our tracks, and their crossings."""
    scene, tracks = Scene(["object"], Query(), regions), []
    for index, rows in enumerate(frames):
        table = np.array(rows, np.float32).reshape(-1, 5)
        found = Detections(np.zeros(len(table), int), table[:, 0], table[:, 1:])
        result = scene.update(ImageResult(*size, found, {}), index / rate)
        tracks.append(
            [[d.track_id, *vars(d.box).values()] for d in result.detections if d.track_id]
        )
    return tracks, "{in} in, {out} out".format_map(scene.counts["line"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--model", action="append", required=True)
    parser.add_argument("--peer", required=True, help="a Python that has the trackers package")
    parser.add_argument("--line", default="384,0,384,576")
    parser.add_argument("--cache", type=Path)
    given = parser.parse_args()
    with av.open(str(given.clip)) as container:
        stream = container.streams.video[0]
        decoder = stream.codec_context
        full_rate, size = float(stream.guessed_rate), (decoder.width, decoder.height)
    regions = parse_regions({"line": given.line})

    runs, names = [], []
    for model in given.model:
        found = detect(given.clip, model, given.cache)
        labels = read_labels(given.labels, len(found))
        for variant, stride in STRIDES.items():
            frames, rate = found[::stride], full_rate / abs(stride)
            ours, crossings = track(frames, rate, size, regions)
            runs.append({"found": frames, "rate": rate, "labels": labels[::stride], "ours": ours})
            names.append(f"{Path(model).stem}, {variant} ({crossings})")
    command = [given.peer, Path(__file__).with_name("bytetrack.py"), str(CONFIDENCE)]
    scores = json.loads(subprocess.check_output(command, input=json.dumps(runs), text=True))
    mean = {name: statistics.mean(run[name] for run in scores) for name in scores[0]}
    for name, run in zip([*names, "mean"], [*scores, mean], strict=True):
        print(f"{name}:", ", ".join(f"{tracker} {idf1:.3f}" for tracker, idf1 in run.items()))


if __name__ == "__main__":
    main()
