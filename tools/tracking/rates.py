"""The frames a second of `yoloserve track` on 1080p H.264: one file, a folder, and with --save.

    python tools/tracking/rates.py PHOTO --model yolov4-tiny
    python tools/tracking/rates.py PHOTO --rows file save --command /old/bin/yoloserve
    python tools/tracking/rates.py PHOTO -- --backend tensorrt

The clip pans over the photo, with a camera's noise, B-frames and a keyframe every 250 frames. It
is repeated until a run takes 10 s longer than one on a single frame. `after_start` leaves out that
one's time, and `whole` does not. The first result is no place to count from, as thousands of frames
are under way by then. This imports nothing of yoloserve, so it measures any release.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

WIDTH, HEIGHT, RATE, LOOP = 1920, 1080, 25, 250
PAN = 200  # pixels
FILES = 20  # in the folder
FIRST_FRAMES = {"file": 22_000, "folder": 35_000, "save": 5_000}  # first guesses, for a large GPU
COUNTING = ["--line", "door=960,0,960,1080", "--zone", "yard=200,200,1200,200,1200,900,200,900"]


def write_loop(photo: Path, path: Path, megabits: float) -> None:
    """It ends where it began, so that the tracks go on when it is repeated."""
    wide = cv2.resize(cv2.imread(str(photo)), (WIDTH + PAN, HEIGHT), interpolation=cv2.INTER_CUBIC)
    noise = np.random.default_rng(0).integers(0, 7, (HEIGHT + LOOP, WIDTH, 3), np.uint8)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, {"preset": "veryfast", "g": str(LOOP)})
        stream.width, stream.height, stream.bit_rate = WIDTH, HEIGHT, round(megabits * 1e6)
        stream.codec_context.thread_type = "AUTO"
        for index in range(LOOP):
            left, top = round(PAN * math.sin(math.pi * index / LOOP) ** 2), index * 97 % LOOP
            picture = cv2.add(wide[:, left : left + WIDTH], noise[top : top + HEIGHT])
            planes = cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
        container.mux(stream.encode())


def repeat(loop: Path, frames: int, path: Path) -> None:
    with av.open(str(path), "w") as target:
        for turn in range(math.ceil(frames / LOOP)):
            with av.open(str(loop)) as source:
                video = source.streams.video[0]
                if not turn:
                    stream = target.add_stream_from_template(video)
                shift = round(turn * LOOP / RATE / video.time_base)
                for packet in islice(source.demux(video), min(frames, LOOP)):
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    target.mux(packet)


def run(line: list[str], frames: int, start: float) -> dict[str, float]:
    started, lines, boxes = time.perf_counter(), 0, 0
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        assert process.stdout
        while data := os.read(process.stdout.fileno(), 1 << 20):
            last = time.perf_counter()
            lines, boxes = lines + data.count(b"\n"), boxes + data.count(b'"box"')
        _, status, usage = os.wait4(process.pid, 0)
    ended = time.perf_counter()
    if status or lines != frames:
        sys.exit(f"{' '.join(line)} gave {lines} lines for {frames} frames, and status {status}")
    return {
        "frames": frames,
        "seconds": round(ended - started, 2),
        "of_them_ending": round(ended - last, 1),
        "seconds_for_one_frame": start,
        "after_start": round(frames / max(ended - started - start, 0.5)),
        "whole": round(frames / (ended - started)),
        "boxes_a_frame": round(boxes / frames, 1),
        "cores": round((usage.ru_utime + usage.ru_stime) / (ended - started), 1),
        "peak_mib": round(usage.ru_maxrss / 1024),
    }


def measure(
    row: str, loop: Path, frames: int, command: list[str], start: float = 0
) -> dict[str, float]:
    """Each file has whole loops, unless it is to have one frame."""
    files = FILES if row == "folder" else 1
    each = 1 if frames == 1 else LOOP * math.ceil(frames / files / LOOP)
    with tempfile.TemporaryDirectory() as folder:
        repeat(loop, each, clip := Path(folder, "0.mp4"))
        for number in range(1, files):
            os.link(clip, clip.with_stem(str(number)))
        saving = ["--save", str(clip.with_stem("saved"))] if row == "save" else []
        return run([*command, folder if files > 1 else str(clip), *saving], files * each, start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("options", nargs="*", help="for the command, after --")
    parser.add_argument("--model", default="yolov4-tiny")
    parser.add_argument("--rows", nargs="+", choices=FIRST_FRAMES, default=list(FIRST_FRAMES))
    parser.add_argument("--frames", type=int, help="of each row's first run")
    parser.add_argument("--command", default=shutil.which("yoloserve"), help="yoloserve's path")
    parser.add_argument("--megabits", type=float, default=5, help="a second")
    parser.add_argument("--seconds", type=float, default=10, help="of each run, at least")
    given = parser.parse_intermixed_args()
    command = [given.command, "track", "--json", "--model", given.model, *COUNTING, *given.options]
    with tempfile.TemporaryDirectory() as folder:
        write_loop(given.photo, loop := Path(folder, "loop.mp4"), given.megabits)
        # The first of these may build the engine.
        start = min(measure("file", loop, 1, command)["seconds"] for _ in range(2))
        for row in given.rows:
            frames, working = given.frames or FIRST_FRAMES[row], -1.0
            while working < given.seconds:
                result = measure(row, loop, frames, command, start)
                print(json.dumps({"row": row, **result}), flush=True)
                working = max(result["seconds"] - start, 0.5)
                frames = round(result["frames"] * 1.2 * given.seconds / working)


if __name__ == "__main__":
    main()
