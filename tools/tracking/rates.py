"""The frames a second of `yoloserve track` on 1080p H.264: one file, a folder, and with --save.

    python tools/tracking/rates.py PHOTO --model yolov4-tiny
    python tools/tracking/rates.py PHOTO --rows file save --command /old/bin/yoloserve

The clip pans over the photo, with a camera's noise, B-frames and a keyframe every 250 frames. It
is repeated until a run streams for 10 s. `streaming` counts from the first result to the command's
end, and `whole` includes its start. This imports nothing of yoloserve, so it measures any release.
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
from pathlib import Path

import av
import cv2
import numpy as np

WIDTH, HEIGHT, RATE, LOOP = 1920, 1080, 25, 250
PAN = 200  # pixels
FILES = 20  # in the folder
FIRST_LOOPS = {"file": 12, "folder": 3, "save": 2}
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


def repeat(loop: Path, times: int, path: Path) -> None:
    with av.open(str(path), "w") as target:
        for turn in range(times):
            with av.open(str(loop)) as source:
                video = source.streams.video[0]
                if not turn:
                    stream = target.add_stream_from_template(video)
                shift = round(turn * LOOP / RATE / video.time_base)
                for packet in source.demux(video):
                    if packet.size:
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = stream
                        target.mux(packet)


def run(line: list[str], frames: int) -> dict[str, float]:
    started, first, lines, boxes = time.perf_counter(), 0.0, 0, 0
    with subprocess.Popen(line, stdout=subprocess.PIPE) as process:
        assert process.stdout
        while data := os.read(process.stdout.fileno(), 1 << 20):
            last = time.perf_counter()
            first = first or last
            lines, boxes = lines + data.count(b"\n"), boxes + data.count(b'"box"')
        _, status, usage = os.wait4(process.pid, 0)
    ended = time.perf_counter()
    if status or lines != frames:
        sys.exit(f"{' '.join(line)} gave {lines} lines for {frames} frames, and status {status}")
    return {
        "frames": frames,
        "seconds": round(ended - first, 1),
        "of_them_ending": round(ended - last, 1),
        "streaming": round(frames / (ended - first)),
        "whole": round(frames / (ended - started)),
        "boxes_a_frame": round(boxes / frames, 1),
        "cores": round((usage.ru_utime + usage.ru_stime) / (ended - started), 1),
        "peak_mib": round(usage.ru_maxrss / 1024),
    }


def measure(row: str, loop: Path, loops: int, command: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        repeat(loop, loops, clip := Path(folder, "0.mp4"))
        if row == "folder":
            for number in range(1, FILES):
                os.link(clip, clip.with_stem(str(number)))
            return run([*command, folder], FILES * loops * LOOP)
        saving = ["--save", str(clip.with_stem("saved"))] if row == "save" else []
        return run([*command, str(clip), *saving], loops * LOOP)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--model", default="yolov4-tiny")
    parser.add_argument("--rows", nargs="+", choices=FIRST_LOOPS, default=list(FIRST_LOOPS))
    parser.add_argument("--command", default=shutil.which("yoloserve"), help="yoloserve's path")
    parser.add_argument("--megabits", type=float, default=5, help="a second")
    parser.add_argument("--seconds", type=float, default=10, help="of each run, at least")
    given = parser.parse_args()
    command = [given.command, "track", "--json", "--model", given.model, *COUNTING]
    with tempfile.TemporaryDirectory() as folder:
        write_loop(given.photo, loop := Path(folder, "loop.mp4"), given.megabits)
        for row in given.rows:
            loops = FIRST_LOOPS[row]
            while (result := measure(row, loop, loops, command))["seconds"] < given.seconds:
                print(f"too short: {row} {json.dumps(result)}", file=sys.stderr)
                loops = math.ceil(loops * 1.6 * given.seconds / max(1, result["seconds"]))
            print(json.dumps({"row": row, **result}), flush=True)


if __name__ == "__main__":
    main()
