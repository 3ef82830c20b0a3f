"""How many photos a second `detect --json` and `eval` take from a folder, by their command lines.

    python tools/folder_speed.py yolov4-tiny.cfg photo.jpg
    python tools/folder_speed.py yolov4-tiny.cfg photo.jpg --only eval -- --backend tensorrt

It runs the `yoloserve` on PATH, which may be any release. The folder holds links to copies of the
photo, each with the model's own detections as its labels. If a command takes under 10 s longer on
it than on one photo, it runs again on a larger folder.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

LINKS = 10_000  # to one file; ext4 allows 65,000


def darknet_labels(image: dict) -> str:
    rows = []
    for found in image["detections"]:
        x1, y1, x2, y2 = (found["box"][corner] for corner in ("x1", "y1", "x2", "y2"))
        x, width = ((x1 + x2) / 2 / image["width"], (x2 - x1) / image["width"])
        y, height = ((y1 + y2) / 2 / image["height"], (y2 - y1) / image["height"])
        rows.append(f"{found['class_id']} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n")
    return "".join(rows)


def fill(folder: Path, suffix: str, data: bytes, count: int) -> None:
    """Adds to the files that it has."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(len(os.listdir(folder)), count):
        path = f"{folder}/{number:07}{suffix}"
        if number % LINKS:
            os.link(f"{folder}/{number - number % LINKS:07}{suffix}", path)
        else:
            Path(path).write_bytes(data)


def run(line: list[str]) -> dict:
    started = time.perf_counter()
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        digest = hashlib.file_digest(process.stdout, "sha256").hexdigest()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        seconds, cpu = time.perf_counter() - started, psutil.Process(process.pid).cpu_times()
    if process.returncode:
        sys.exit(f"{' '.join(line)} failed")
    return {
        "seconds": round(seconds, 2),
        "own_cpu_seconds": round(cpu.user + cpu.system, 1),
        "helpers_cpu_seconds": round(cpu.children_user + cpu.children_system, 1),
        "output_sha256": digest[:12],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("photo", type=Path)
    parser.add_argument("options", nargs="*", help="for both commands, after --")
    parser.add_argument("--photos", type=int, default=50_000)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--only", choices=["detect", "eval"])
    given = parser.parse_intermixed_args()
    options = ["--json", "--model", given.model, *given.options]
    # This run also builds the engine.
    first = subprocess.check_output(["yoloserve", "detect", given.photo, *options])
    labels = darknet_labels(json.loads(first)["images"][0])

    def run_on(command: str, folder: Path, count: int) -> dict:
        fill(folder / "images", given.photo.suffix, given.photo.read_bytes(), count)
        if command == "detect":
            return run(["yoloserve", "detect", str(folder / "images"), *options])
        fill(folder / "labels", ".txt", labels.encode(), count)
        return run(["yoloserve", "eval", "--images", str(folder / "images"), *options])

    for command in [given.only] if given.only else ["detect", "eval"]:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name, "set")
            start, count, working = run_on(command, folder, 1)["seconds"], given.photos, -1.0
            while working < given.seconds:
                measured = run_on(command, folder, count)
                working = max(measured["seconds"] - start, 0.5)
                figures = {
                    "command": command,
                    "photos": count,
                    "a_second": round(count / measured["seconds"]),
                    "a_second_after_start": round(count / working),
                    "seconds_for_one_photo": start,
                }
                print(json.dumps(figures | measured), flush=True)
                count = round(count * 1.2 * given.seconds / working)


if __name__ == "__main__":
    main()
