"""The whole pipeline on the CPU, with lanes that a test can hold still."""

import subprocess
import sys
import threading
import weakref
from concurrent.futures import wait

import cv2
import numpy as np
import pytest

from tests.support.models import blob_picture, encode, with_scans
from tests.support.server import wait_until
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.errors import EngineError
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.service.errors import BadOption, TooLarge
from yoloserve.service.imaging.decode import ImageFile
from yoloserve.service.pipeline import cpu, intake
from yoloserve.service.pipeline.cpu import CpuBatcher, CpuLane
from yoloserve.service.pipeline.local import LocalPipeline
from yoloserve.service.query import Query

PHOTO = encode(blob_picture((0, 1, 1)))
SHEET = encode(blob_picture((1, 2, 2), scale=4))
TILED = Query(tile=128, overlap=0)  # the sheet's whole, and 24 tiles


class Gate:
    """Lets a given number of views run, and notes the picture of each."""

    def __init__(self):
        self.permits, self.pictures = threading.Semaphore(0), []

    def before(self, pixels):
        self.pictures.append(weakref.ref(pixels.base))
        assert self.permits.acquire(timeout=60)

    def open(self):
        self.permits.release(100_000)


@pytest.fixture
def gate(monkeypatch):
    gate, run = Gate(), CpuLane.run

    def gated(lane, pixels, query):
        gate.before(pixels)
        return run(lane, pixels, query)

    monkeypatch.setattr(CpuLane, "run", gated)
    return gate


@pytest.fixture
def placed(monkeypatch):
    """The width of each picture that has been decoded."""
    widths, place = [], CpuBatcher.put_picture

    def noted(batcher, job, picture, was_jpeg):
        widths.append(picture.shape[1])
        return place(batcher, job, picture, was_jpeg)

    monkeypatch.setattr(CpuBatcher, "put_picture", noted)
    return widths


@pytest.fixture
def pipeline(blobs, gate, placed, monkeypatch):
    monkeypatch.setattr(cpu, "available_cores", lambda: 1)
    opened = LocalPipeline(load_model(blobs), choose_backend("cpu"), Options())
    yield opened
    gate.open()
    opened.close()


def wait_for_queued_views(pipeline, gate, count):
    """Before the lane takes its first view, `count` could be reached with an image to come."""
    wait_until(lambda: gate.pictures and len(pipeline._batcher._views) == count)


def test_a_photo_is_answered_within_two_turns_of_tiled_requests(pipeline, gate):
    tiled = [pipeline.submit(SHEET, TILED) for _ in range(8)]
    wait_for_queued_views(pipeline, gate, 8 * 25 - 1)
    gate.permits.release(20)
    wait_for_queued_views(pipeline, gate, 8 * 25 - 21)
    photo = pipeline.submit(PHOTO, Query())
    wait_for_queued_views(pipeline, gate, 8 * 25 - 20)
    gate.permits.release(3)  # the view that is running, and two more
    assert photo.result(60).detections.class_ids.tolist() == [0]
    assert not any(future.done() for future in tiled)


def test_a_photo_passes_a_request_of_64_images_which_decodes_only_a_few_ahead(
    pipeline, gate, placed
):
    ahead = pipeline.device.images_ahead
    many = [pipeline.submit(SHEET, Query(), request="many") for _ in range(64)]
    photo = pipeline.submit(PHOTO, Query(), request="photo")
    wait_for_queued_views(pipeline, gate, ahead - 1)
    assert len(placed) == ahead
    for turn in range(1, 2 * ahead + 3):
        gate.permits.release()
        wait_until(lambda turn=turn: len(placed) == ahead + turn and len(gate.pictures) > turn)
    assert photo.result(60).width == 192
    assert sum(future.done() for future in many) < 2 * ahead + 2
    gate.open()
    assert {future.result(60).width for future in many} == {768}


def test_cancelling_drops_the_views_not_yet_run_and_frees_the_picture(pipeline, gate):
    tiled = pipeline.submit(SHEET, TILED, request="tiled")
    wait_until(lambda: gate.pictures)
    assert tiled.cancel()
    gate.open()
    pipeline.submit(PHOTO, Query(), request="photo").result(60)
    assert len(gate.pictures) == 2
    wait_until(lambda: all(picture() is None for picture in gate.pictures))


def test_decoded_pictures_stay_within_their_bytes(pipeline, gate, placed, monkeypatch):
    monkeypatch.setattr(intake, "QUEUE_BYTES", 2 * 768 * 512 * 3)
    tiled = [pipeline.submit(SHEET, TILED) for _ in range(5)]
    wait_for_queued_views(pipeline, gate, 49)
    assert len(placed) == 2
    gate.open()
    assert not wait(tiled, 60).not_done


@pytest.mark.parametrize("costly", ["large", "many scans"])
def test_costly_images_are_decoded_one_at_a_time_and_delay_no_photo(
    pipeline, gate, monkeypatch, costly
):
    if costly == "large":
        data = encode(blob_picture(scale=26))
    else:
        data = with_scans(blob_picture(scale=9), 100)
    decode, decoding, finish = ImageFile.decode, [], threading.Event()

    def slow(image, channels):
        if image.width > 192:
            decoding.append(image)
            assert finish.wait(60)
        return decode(image, channels)

    monkeypatch.setattr(ImageFile, "decode", slow)
    gate.open()
    first, *others = (pipeline.submit(data, Query()) for _ in range(12))
    wait_until(lambda: decoding)
    assert pipeline.submit(PHOTO, Query()).result(60).width == 192
    assert all(future.cancel() for future in (first, *others))
    finish.set()
    pipeline.close()
    assert len(decoding) == 1


def test_a_large_tiled_image_does_not_hold_up_a_large_plain_one(pipeline, gate):
    large = blob_picture(scale=26)
    tiled = pipeline.submit(large, Query(tile=1000))
    plain = pipeline.submit(large, Query())
    wait_for_queued_views(pipeline, gate, 1 + 6 * 4)
    gate.permits.release(4)
    assert (plain.result(60).width, tiled.done()) == (4992, False)


def test_a_job_that_is_cancelled_while_it_waits_lets_go_of_its_upload(pipeline, gate):
    pipeline.submit(blob_picture(scale=26), Query())
    wait_until(lambda: gate.pictures)
    upload = blob_picture(scale=26)
    waiting, held = pipeline.submit(upload, Query()), weakref.ref(upload)
    del upload
    wait_until(lambda: pipeline._intake.queue_for(1 << 30)._waiting)
    assert waiting.cancel()
    wait_until(lambda: held() is None, 10)


def test_a_view_that_hangs_fails_the_health_check(pipeline, gate):
    pipeline.submit(PHOTO, Query())
    wait_until(lambda: gate.pictures)
    pipeline.check_health(patience=600)
    with pytest.raises(EngineError, match="running for over"):
        pipeline.check_health(patience=0)


def test_limits_are_met_before_any_decoding(pipeline, placed):
    with pytest.raises(BadOption, match="limit is 100"):
        pipeline.submit(SHEET, Query(tile=32)).result(60)
    with pytest.raises(TooLarge, match="over 100 scans"):
        pipeline.submit(with_scans(blob_picture(), 5000), Query()).result(60)
    assert not placed


def test_closing_finishes_the_work_and_ends_every_thread(blobs):
    before = set(threading.enumerate())
    pipeline = LocalPipeline(load_model(blobs), choose_backend("cpu"), Options())
    futures = [pipeline.submit(SHEET, TILED), pipeline.submit(blob_picture(), Query())]
    drawn = pipeline.draw(PHOTO, [])
    pipeline.close()
    assert [future.result(0).width for future in futures] == [768, 192]
    assert cv2.imdecode(np.frombuffer(drawn.result(0), np.uint8), 1).shape == (128, 192, 3)
    assert set(threading.enumerate()) <= before
    with pytest.raises(EngineError, match="closed"):
        pipeline.submit(PHOTO, Query())


FORKING = """
import multiprocessing, sys
from yoloserve.service import Detector

def own(_):
    with Detector(sys.argv[1], backend="cpu") as detector:
        return len(detector.detect(sys.argv[2], tile=600).detections)

def parents(_):
    try:
        first.detect(sys.argv[2])
    except Exception as error:
        return str(error)

first = Detector(sys.argv[1], backend="cpu")
expected = len(first.detect(sys.argv[2], tile=600).detections)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(own, range(2)) == [expected] * 2, expected > 0, *pool.map(parents, [0]))
"""


def test_after_a_fork_a_new_detector_works_and_an_old_one_says_why_not(blobs, tmp_path):
    (path := tmp_path / "sheet.jpg").write_bytes(encode(blob_picture((1, 2, 2), scale=6), ".jpg"))
    command = [sys.executable, "-c", FORKING, blobs, path]
    output = subprocess.check_output(command, text=True, timeout=300)
    assert output.startswith("True True this detector was made before a fork")
