"""A worker and its replicas' stand-ins, over a real socket, in one process."""

import os
import socket
import stat
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from tests.support.models import blob_picture, encode
from tests.support.server import wait_until
from yoloserve.engines.errors import EngineError, ModelError
from yoloserve.engines.loaders.sources import load_model
from yoloserve.service.errors import Unsupported
from yoloserve.service.imaging.decode import MAX_PIXELS
from yoloserve.service.pipeline.cpu import CpuDevice, CpuLane
from yoloserve.service.pipeline.local import LocalPipeline
from yoloserve.service.pipeline.pipeline import Pipeline
from yoloserve.service.query import Query
from yoloserve.service.server.metrics import Metrics
from yoloserve.service.server.opener import Opener
from yoloserve.service.server.worker import channel
from yoloserve.service.server.worker.client import Client
from yoloserve.service.server.worker.remote import RemoteBatcher
from yoloserve.service.server.worker.worker import Worker
from yoloserve.service.settings import Settings

PICTURE = blob_picture((0, 1, 1), (2, 4, 2, 0.8), scale=2)


class Rig:
    def __init__(self, address, model):
        self.address, self.model = address, model
        self.worker = Worker(Settings.given(backend="cpu", hang_seconds=0.01), Metrics(), address)
        self.opened, self.closed = [], []  # the worker's own pipelines

    def client(self):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(self.address))
        return Client(connection, end_worker=lambda: None)

    def connect(self, model=None):
        batcher = RemoteBatcher(model or self.model, self.client)
        return closing(Pipeline(model or self.model, batcher, MAX_PIXELS, None))


@pytest.fixture
def rig(blobs, monkeypatch):
    open_pipeline, close = Opener.open_here, LocalPipeline.close

    def note_opened(opener, model):
        rig.opened.append(open_pipeline(opener, model))
        return rig.opened[-1]

    monkeypatch.setattr(Opener, "open_here", note_opened)
    monkeypatch.setattr(LocalPipeline, "close", lambda self: (close(self), rig.closed.append(self)))
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        rig = Rig(Path(folder, "socket"), load_model(blobs))
        with closing(rig.worker):
            yield rig
        wait_until(lambda: len(rig.closed) == len(rig.opened))


@pytest.fixture
def gate(monkeypatch):
    """The lanes wait for it. `views` counts what they were given."""
    gate, run = threading.Event(), CpuLane.run
    gate.views = []

    def run_when_open(lane, views):
        gate.views += views
        assert gate.wait(60)
        return run(lane, views)

    monkeypatch.setattr(CpuLane, "run", run_when_open)
    yield gate
    gate.set()


@pytest.mark.parametrize("image", [encode(PICTURE), PICTURE], ids=["file", "array"])
@pytest.mark.parametrize("query", [Query(), Query(tile=200), Query(max_detections=1)])
def test_results_are_those_of_the_pipeline_itself(rig, image, query):
    with rig.connect() as remote:
        ours, theirs = (one.submit(image, query).result() for one in (remote, *rig.opened))
        assert remote.describe() == rig.opened[0].describe()
    assert ours.to_result(rig.model.labels) == theirs.to_result(rig.model.labels)
    assert [view.to_list() for view in ours.by_view] == [view.to_list() for view in theirs.by_view]
    assert len(ours.detections) > 0 and ours.seconds.keys() == theirs.seconds.keys()


class Decoder:
    """Stands in for a GPU's. It refuses a JPEG that is higher than wide."""

    def decode(self, jpegs):
        return [self.picture(jpeg) if jpeg.width >= jpeg.height else None for jpeg in jpegs]

    def picture(self, jpeg):
        pixels = cv2.imdecode(np.frombuffer(jpeg.data, np.uint8), cv2.IMREAD_COLOR_RGB)
        return SimpleNamespace(width=jpeg.width, height=jpeg.height, crop=lambda w: w.crop(pixels))


@pytest.fixture
def decoder(monkeypatch):
    start = CpuDevice.__init__

    def start_with_decoder(device, model):
        start(device, model)
        device.jpeg_decoders = [Decoder()]

    monkeypatch.setattr(CpuDevice, "__init__", start_with_decoder)


def test_the_worker_decodes_jpegs_and_the_replica_those_that_it_refuses(rig, decoder):
    sizes = [(192 + 12 * index, 128) for index in range(40)] + [(192, 512)]
    with rig.connect() as remote:
        jpegs = [encode(cv2.resize(PICTURE, size), ".jpg") for size in sizes]
        results = [one.result(60) for one in [remote.submit(jpeg, Query()) for jpeg in jpegs]]
        (fallback,) = remote.describe()["fallbacks"]
    assert [(result.width, result.height) for result in results] == sizes
    assert {tuple(result.detections.class_ids) for result in results} == {(0, 2)}
    assert (fallback["kind"], fallback["count"]) == ("jpeg_on_cpu", 1)


def test_errors_keep_their_kind_and_spare_other_images(rig, monkeypatch):
    class Unpicklable(Exception):
        pass

    def fail(*_):
        raise Unpicklable("the cause")

    with rig.connect() as remote:
        bad, good = (remote.submit(image, Query()) for image in (b"text", PICTURE))
        assert isinstance(bad.exception(), Unsupported) and len(good.result().detections) == 2
        with monkeypatch.context() as patch:
            patch.setattr(CpuLane, "run", fail)
            assert "Unpicklable: the cause" in str(remote.submit(PICTURE, Query()).exception())
        assert len(remote.submit(PICTURE, Query()).result().detections) == 2


def test_a_model_is_loaded_once_and_freed_with_its_last_replica(rig):
    renamed = replace(rig.model, labels=("a", "b", "c"))
    with rig.connect() as first:
        with rig.connect(), rig.connect(renamed) as other:
            assert (len(rig.opened), other.describe()["labels"]) == (2, ["a", "b", "c"])
        wait_until(lambda: rig.closed == rig.opened[1:])
        assert len(first.submit(PICTURE, Query()).result().detections) == 2
        assert rig.worker.idle_seconds == 0
    wait_until(lambda: len(rig.closed) == 2 and rig.worker.idle_seconds > 0)


def test_a_model_that_does_not_load_leaves_the_others(rig, tmp_path):
    (weights := tmp_path / "short.weights").write_bytes(rig.model.files[1].read_bytes()[:-8])
    with rig.connect() as remote:
        with pytest.raises(ModelError, match=r"short\.weights"):
            rig.connect(replace(rig.model, files=(rig.model.files[0], weights)))
        assert len(remote.submit(PICTURE, Query()).result().detections) == 2


def test_a_hang_up_cancels_the_views_that_have_not_run(rig, gate):
    with rig.connect() as remote:
        tiled = remote.submit(PICTURE, Query(tile=64))
        wait_until(lambda: gate.views)
        tiled.cancel()
        wait_until(gate.views[0].job.future.cancelled)
        gate.set()
        remote.submit(PICTURE, Query()).result()
    assert len(gate.views) <= len(rig.opened[0].device.lanes) + 1 < len(gate.views[0].job.windows)


def test_one_requests_images_share_a_turn_and_no_others_do(rig, gate):
    request = object()
    gate.set()
    with rig.connect() as first, rig.connect() as second:
        calls = [(first, request), (first, request), (second, request), (first, None)]
        for remote, given in calls:
            remote.submit(PICTURE, Query(), given).result()
    turns = [view.job.request for view in gate.views]
    assert turns[0] == turns[1] and len(set(turns)) == 3


def test_a_photo_passes_pictures_that_are_slow_to_copy(rig, monkeypatch):
    copied, place = threading.Event(), CpuDevice.place

    def place_tiles_slowly(device, picture, windows):
        assert len(windows) == 1 or copied.wait(60)
        return place(device, picture, windows)

    monkeypatch.setattr(CpuDevice, "place", place_tiles_slowly)
    with rig.connect() as remote:
        tiled = [remote.submit(PICTURE, Query(tile=200)) for _ in range(6)]
        for _ in range(10):
            assert len(remote.submit(PICTURE, Query()).result(30).detections) == 2
        assert not any(future.done() for future in tiled)
        copied.set()


def test_a_loaded_model_opens_while_another_is_being_built(rig, monkeypatch):
    building, built, open_here = threading.Event(), threading.Event(), Opener.open_here

    def open_slowly(opener, model):
        building.set()
        assert built.wait(60)
        return open_here(opener, model)

    with rig.connect(), ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(Opener, "open_here", open_slowly)
        other = pool.submit(rig.connect, replace(rig.model, name="other"))
        assert building.wait(60)
        with rig.connect():
            assert not other.done()
        built.set()
        with other.result():
            assert len(rig.opened) == 2


def test_a_batch_that_hangs_fails_the_check_even_after_its_replica_has_left(rig, gate):
    with rig.connect() as remote:
        hanging = remote.submit(PICTURE, Query())
        wait_until(lambda: gate.views)
        hanging.cancel()
    wait_until(lambda: rig.opened[0]._closed)
    time.sleep(0.02)
    with pytest.raises(EngineError, match="a batch has been running"):
        rig.worker.check_health()


def test_a_worker_that_ends_fails_every_image_and_the_health_check(rig, gate, decoder):
    jpeg, told = encode(PICTURE, ".jpg"), []
    with rig.connect() as remote:
        remote.check_health(1)
        waiting = [remote.submit(jpeg, Query()) for _ in range(1000)]
        for future in waiting:
            future.add_done_callback(told.append)
        wait_until(lambda: gate.views)
        rig.worker.close()
        for future in (*waiting, remote.submit(PICTURE, Query())):
            assert "worker process has ended" in str(future.exception(60))
        wait_until(lambda: len(told) == 1000, 30)
        with pytest.raises(EngineError, match="has ended"):
            remote.check_health(1)


def test_an_idle_worker_is_not_taken_for_a_frozen_one(rig, monkeypatch):
    monkeypatch.setattr(channel, "SILENT_SECONDS", 2)
    monkeypatch.setattr(channel, "HEARTBEAT_SECONDS", 0.1)
    with rig.connect() as remote:
        time.sleep(3)
        assert len(remote.submit(PICTURE, Query()).result().detections) == 2


def test_only_its_own_user_can_connect(rig):
    assert stat.S_IMODE(os.stat(rig.address).st_mode) == 0o600
