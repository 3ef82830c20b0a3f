import itertools
import os
import time

import cv2

from tests.support.models import blob_picture, encode
from tests.support.server import wait_until
from yoloserve.service.cli.pools import MANY_PICTURES
from yoloserve.service.query import Query


def write_folder(folder, every=100):
    """Enough files for helpers. Most are empty, as the simulated GPU is slow."""
    (folder / "deep").mkdir(parents=True)
    for number in range(MANY_PICTURES):
        suffix = ".png" if number % 3 == 1 else ".jpg"
        path = folder / ("deep" if number % 7 == 3 else "") / f"{number:04}{suffix}"
        if number % every:
            path.touch()
            continue
        turn = number // every
        picture = blob_picture((turn % 3, turn % 5, turn % 4))
        if suffix == ".png":
            path.write_bytes(encode(picture))
        else:  # one in 4:1:1 is for the CPU's decoder
            flags = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411]
            path.write_bytes(cv2.imencode(".jpg", picture, flags * (turn % 2))[1].tobytes())
        path.with_suffix(".txt").write_text(f"{turn % 3} {(turn % 5 + 0.5) / 6} 0.125 0.167 0.25\n")
    return folder


def files_in(folder):
    return {one.relative_to(folder): one.read_bytes() for one in folder.rglob("*.*")}


def call_each(pipelines, calls):
    """A pool's work, whose items say what to do."""
    for call in calls:
        yield from call(pipelines)


def meet(folder, pipelines):
    """Detects once two helpers are at work."""
    (folder / str(os.getpid())).touch()
    wait_until(lambda: len(os.listdir(folder)) > 1)
    result = pipelines[0].submit(encode(blob_picture((2, 1, 1)), ".jpg"), Query()).result()
    yield result.detections.class_ids.tolist()


def give(values, pipelines):
    yield from values


def fail(error, pipelines):
    raise error
    yield


def die(signal, pipelines):
    os.kill(os.getpid(), signal)
    yield


def megabytes(count, tally, pipelines):
    for number in range(count):
        tally.write_text("x" * (number + 1))
        yield bytes(1 << 20)


def once_still(tally, pipelines):
    """How far `megabytes` has got when it gets no further."""
    sizes = (time.sleep(0.2) or (tally.exists() and tally.stat().st_size) for _ in range(300))
    yield next(now for before, now in itertools.pairwise(sizes) if now and now == before)
