"""The peak memory and CPU time of `eval` and `detect`, by the number of pictures.

    python -m tools.many_files eval 100 50000
    python -m tools.many_files eval 50000 --classes 800
    python -m tools.many_files detect 100 100000

The pictures and the network are tiny, so what is measured is the commands' own bookkeeping. That
has a real load: 80 classes, 7 labelled objects a picture, and 100 boxes a picture at `eval`'s
confidence, of which 4 pass `detect`'s. All pictures lie in one folder.
"""

import argparse
import json
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

OBJECTS, FOUND_CLASSES = 7, 25
CFG = """[net]
width=32
height=32
channels=3

[maxpool]
size=16
stride=16

[convolutional]
filters={filters}
size=1
activation=linear

[yolo]
classes={classes}
num=1
anchors=16,16
"""


def write_model(folder: Path, classes: int) -> Path:
    """In each of its four cells it is sure of one class, and has a low score for 24 more."""
    bias = np.full(5 + classes, -20.0)
    bias[:6], bias[6 : 5 + FOUND_CLASSES] = [0, 0, 0, 0, 5, 2], -3
    kernel = np.random.default_rng(0).uniform(-0.2, 0.2, 3 * len(bias))
    weights = np.concatenate([bias, kernel]).astype("<f4").tobytes()
    (folder / "tiny.weights").write_bytes(struct.pack("<3iQ", 0, 2, 5, 0) + weights)
    (folder / "tiny.names").write_text("".join(f"class {i}\n" for i in range(classes)))
    (folder / "tiny.cfg").write_text(CFG.format(classes=classes, filters=5 + classes))
    return folder / "tiny.cfg"


def write_pictures(folder: Path, count: int, classes: int, labelled: bool) -> None:
    random = np.random.default_rng(0)
    folder.mkdir()
    for number in range(count):
        colour = tuple(random.integers(256, size=3).tolist())
        Image.new("RGB", (16, 16), colour).save(folder / f"{number:06}.bmp")
        if labelled:
            cells = random.choice([0.25, 0.75], (OBJECTS, 2))
            centres = cells + random.normal(0, 0.01, (OBJECTS, 2))
            rows = (f"{random.integers(classes)} {x:.6f} {y:.6f} 0.45 0.45\n" for x, y in centres)
            (folder / f"{number:06}.txt").write_text("".join(rows))


def measure(command: str, count: int, classes: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_pictures(folder / "pictures", count, classes, labelled=command == "eval")
        line = [sys.executable, "-m", "yoloserve.service.cli", command, "--json"]
        line += ["--model", str(write_model(folder, classes)), "--backend", "cpu"]
        if command == "eval":
            line += ["--images", "pictures"]
        else:
            line += ["pictures", "--save-labels", "labels", "--save-coco-dataset", "coco.json"]
        process = subprocess.Popen(line, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    seconds = round(usage.ru_utime + usage.ru_stime, 1)
    return {"pictures": count, "peak_mib": round(usage.ru_maxrss / 1024), "cpu_seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["eval", "detect"])
    parser.add_argument("counts", type=int, nargs="+", metavar="PICTURES")
    parser.add_argument("--classes", type=int, default=80, help="at least 25")
    arguments = parser.parse_args()
    for count in arguments.counts:
        print(json.dumps(measure(arguments.command, count, arguments.classes)), flush=True)


if __name__ == "__main__":
    main()
