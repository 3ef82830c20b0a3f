"""How many frames a second `track` takes from 1080p H.264, by its command line, start included.

    python tools/video_speed.py yolov4-tiny.cfg clip.avi
    python tools/video_speed.py yolov4-tiny.cfg clip.avi --only file -- --backend tensorrt

It runs the `yoloserve` on PATH, which may be any release. The videos repeat the clip's first 250
frames, scaled and encoded with B-frames and a keyframe every 50.
"""

import argparse
import itertools
import json
import os
import subprocess
import tempfile
from pathlib import Path

import av
from folder_speed import run

FPS, WIDTH, HEIGHT, FRAMES = 25, 1920, 1080, 250
FILES = 16  # in the folder
DEFAULT_FRAMES = {"file": 30_000, "folder": 48_000, "save": 4_000}


def encode(clip: Path, path: Path) -> None:
    with av.open(str(clip)) as source, av.open(str(path), "w") as target:
        options = {"preset": "veryfast", "crf": "23", "x264-params": "keyint=50:scenecut=0"}
        stream = target.add_stream("libx264", FPS, options, width=WIDTH, height=HEIGHT)
        for frame in itertools.islice(source.decode(video=0), FRAMES):
            pixels = frame.to_ndarray(width=WIDTH, height=HEIGHT, format="yuv420p")
            target.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "yuv420p")))
        target.mux(stream.encode(None))


def repeat(part: Path, path: Path, frames: int) -> int:
    """Without encoding it again. Returns the frames that it has, which are whole repeats."""
    repeats = max(1, frames // FRAMES)
    with av.open(str(part)) as source, av.open(str(path), "w") as target:
        (video,) = source.streams.video
        stream, length = target.add_stream_from_template(video), video.duration
        packets = [one for one in source.demux(video) if one.size]
        for number, one in itertools.product(range(repeats), packets):
            packet = av.Packet(bytes(one))
            packet.pts, packet.dts = one.pts + number * length, one.dts + number * length
            packet.duration, packet.is_keyframe = one.duration, one.is_keyframe
            packet.stream, packet.time_base = stream, one.time_base
            target.mux(packet)
    return repeats * FRAMES


def prepare(job: str, part: Path, frames: int) -> tuple[list[str], int]:
    """The job's arguments for `track`, and its frames in all."""
    video = part.with_name(f"{job}.mp4")
    if job == "folder":
        each = repeat(part, video, frames // FILES)
        (folder := part.with_name("videos")).mkdir()
        for number in range(FILES):
            os.link(video, folder / f"{number}.mp4")
        return [str(folder)], each * FILES
    saving = ["--save", str(part.with_name("saved.mp4"))] if job == "save" else []
    return [str(video), *saving], repeat(part, video, frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("clip", type=Path)
    parser.add_argument("options", nargs="*", help="for `track`, after --")
    parser.add_argument("--only", choices=DEFAULT_FRAMES, action="append")
    parser.add_argument("--frames", type=int, help="of each job")
    given = parser.parse_intermixed_args()
    track = ["yoloserve", "track", "--json", "--model", given.model, *given.options]
    track += ["--line", f"middle={WIDTH // 2},0,{WIDTH // 2},{HEIGHT}"]
    with tempfile.TemporaryDirectory() as name:
        encode(given.clip, part := Path(name, "part.mp4"))
        subprocess.run([*track, part], stdout=subprocess.DEVNULL, check=True)  # builds the engine
        for job in given.only or DEFAULT_FRAMES:
            arguments, frames = prepare(job, part, given.frames or DEFAULT_FRAMES[job])
            measured = run(track + arguments)
            rate = round(frames / measured["seconds"])
            figures = {"job": job, "frames": frames, "a_second": rate}
            print(json.dumps(figures | measured), flush=True)


if __name__ == "__main__":
    main()
