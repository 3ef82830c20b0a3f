"""Replicas, a camera host and their GPU's worker, over real sockets and shared memory."""

import io
import os
import socket
import threading
from concurrent.futures import wait
from contextlib import suppress

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.service.video.cameras.support import clip, rtsp_server, write_wide_model
from tests.support.models import blob_picture, encode, write_blob_model
from tests.support.parity import rows_of
from tests.support.server import wait_until
from tests.support.simulated_gpu import simulate_gpu
from tools.cameras.rtsp import Publisher
from yoloserve.engines.errors import EngineError
from yoloserve.plugins.errors import CudaError, OutOfGpuMemory
from yoloserve.service import Detector
from yoloserve.service.errors import Unsupported
from yoloserve.service.pipeline.gpu import device
from yoloserve.service.pipeline.gpu.device import GpuDevice
from yoloserve.service.pipeline.gpu.frame import frame_memory
from yoloserve.service.pipeline.gpu.lane import GpuLane
from yoloserve.service.pipeline.gpu.nvdec import DecoderGroup
from yoloserve.service.pipeline.gpu.records import Outcome
from yoloserve.service.query import Query
from yoloserve.service.server.worker import memory, wire

PICTURE = blob_picture((0, 1, 1), (2, 4, 2, 0.8), scale=2)
JPEG = encode(PICTURE, ".jpg")
PROGRESSIVE = cv2.imencode(".jpg", PICTURE, [cv2.IMWRITE_JPEG_PROGRESSIVE, 1])[1].tobytes()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.fromarray(PICTURE[::-1, ::-1, ::-1]).save(file := io.BytesIO(), "JPEG", exif=exif)
    return file.getvalue()


@pytest.fixture(autouse=True)
def simulated(monkeypatch):
    simulate_gpu(monkeypatch)


@pytest.fixture
def replica(site, blobs):
    return site.replica(blobs, backend="auto")


@pytest.fixture
def remote(replica):
    return replica.models.pipeline(None)


@pytest.fixture
def gate(remote, monkeypatch):
    """The lanes wait for it. `tickets` has the job of each view that they were given."""
    gate, launch = threading.Event(), GpuLane.launch
    gate.tickets = []

    def note(lane, records, addresses):
        gate.tickets += records["ticket"].tolist()
        launch(lane, records, addresses)

    monkeypatch.setattr(GpuLane, "launch", note)
    monkeypatch.setattr(GpuLane, "wait", lambda lane: gate.wait(60))
    yield gate
    gate.set()


def fallbacks(site, replica):
    (model,) = site.run(replica.describe_models())
    return {one["kind"]: one["count"] for one in model["fallbacks"]}


def assert_as_on_the_cpu(found, model, image, **options):
    with Detector(model, backend="cpu") as cpu:
        expected = rows_of(cpu.detect(image, **options))
    assert len(expected)
    np.testing.assert_allclose(rows_of(found.detections), expected, atol=0.02)


@pytest.mark.parametrize("preprocess", ["auto", "opencv"])
def test_every_kind_of_input_gets_the_cpus_answer_here_and_in_a_worker(site, blobs, preprocess):
    replica = site.replica(blobs, backend="auto", preprocess=preprocess)
    remote, (worker,) = replica.models.pipeline(None), site.named("worker")
    refused = encode(cv2.resize(PICTURE, (192, 256)), ".jpg")
    cases = [
        (image, {}) for image in (JPEG, PROGRESSIVE, turned(), refused, encode(PICTURE), PICTURE)
    ]
    cases += [(JPEG, {"tile": 256}), (PICTURE, {"tile": 256}), (JPEG, {"classes": (2,)})]
    for pipeline in (remote, worker.models.pipeline(None)):
        futures = [pipeline.submit(image, Query(**options)) for image, options in cases]
        assert isinstance(pipeline.submit(b"text", Query()).exception(60), Unsupported)
        for future, (image, options) in zip(futures, cases, strict=True):
            assert_as_on_the_cpu(future.result(60), blobs, image, **options)
    assert futures[0].result().seconds.keys() == {"decode", "queue", "resize", "network", "nms"}
    assert (remote.describe()["backend"], remote.model.files) == ("fused", ())
    expected = {"jpeg_on_cpu": 2} if preprocess == "auto" else {}
    wait_until(lambda: fallbacks(site, replica) == expected, 30)


def test_a_model_that_the_gpu_cannot_run_stays_in_the_replicas(site, blobs):
    pipeline = site.replica(blobs, backend="auto", precision="fp32").models.pipeline(None)
    assert pipeline.describe()["backend"] == "cpu"
    assert_as_on_the_cpu(pipeline.submit(JPEG, Query()).result(60), blobs, JPEG)


def test_replicas_share_one_worker_and_a_cancelled_picture_is_not_run(site, blobs, remote, gate):
    other = site.replica(blobs, backend="auto").models.pipeline(None)
    first = remote.submit(PICTURE, Query(tile=256))  # its three views keep one lane busy
    wait_until(lambda: len(gate.tickets) == 2)
    cancelled = [remote.submit(JPEG, Query(tile=256))]
    futures = [one.submit(JPEG, Query()) for one in (remote, other)]
    cancelled += [other.submit(JPEG, Query())]
    for future in cancelled:
        future.cancel()
    site.ask("scrape", False)  # by its end the loop has passed the cancellations on
    gate.set()
    assert [len(one.result(60).detections) for one in (first, *futures)] == [2] * 3
    assert (len(gate.tickets), len(site.named("worker"))) == (5, 1)


def test_a_picture_that_does_not_fit_the_gpu_is_resized_on_the_cpu(
    site, blobs, replica, monkeypatch
):
    def only_inputs(device, address, size, upload=GpuDevice.upload):
        if size == PICTURE.nbytes:
            raise OutOfGpuMemory("full")
        return upload(device, address, size)

    monkeypatch.setattr(GpuDevice, "upload", only_inputs)
    found = replica.models.pipeline(None).submit(PICTURE, Query(tile=256)).result(60)
    assert_as_on_the_cpu(found, blobs, PICTURE, tile=256)
    wait_until(lambda: fallbacks(site, replica) == {"resize_on_cpu": 1}, 30)


def test_views_that_overflow_the_gpus_nms_all_get_the_cpus(site, blobs, monkeypatch):
    def overflow(lane, count, results=GpuLane.results):
        counts, detections, seconds = results(lane, count)
        return np.full_like(counts, Outcome.OVERFLOW), detections[:0], seconds

    monkeypatch.setattr("yoloserve.service.pipeline.gpu.executor.MOST_OVERFLOWS", 1)
    pipeline = site.replica(blobs, backend="auto").models.pipeline(None)
    monkeypatch.setattr(GpuLane, "results", overflow)
    cases = [{"tile": 192}, {"max_detections": 1}, {"classes": (2,)}]
    futures = [pipeline.submit(JPEG, Query(**options)) for options in cases]
    for future, options in zip(futures, cases, strict=True):
        assert_as_on_the_cpu(future.result(60), blobs, JPEG, **options)


def test_a_gpu_that_fails_gets_a_new_worker_and_the_replica_goes_on(
    site, replica, remote, monkeypatch
):
    def fail(*_):
        raise CudaError("CUDA_ERROR_ILLEGAL_ADDRESS")

    (first,) = site.named("worker")
    with monkeypatch.context() as patch:
        patch.setattr(GpuDevice, "upload", fail)
        assert "ILLEGAL_ADDRESS" in str(remote.submit(PICTURE, Query(tile=256)).exception(60))
    wait_until(lambda: site.named("worker") not in ([first], []))
    wait_until(lambda: not remote.submit(JPEG, Query()).exception(60))
    replica.check_ready()


def test_a_worker_that_dies_fails_the_images_under_way_and_no_health_check(
    site, replica, remote, gate
):
    waiting = [remote.submit(JPEG, Query(tile=256)) for _ in range(8)]
    wait_until(lambda: gate.tickets)
    site.end(*site.named("worker"))
    assert not wait(waiting, 60).not_done
    assert all("being replaced" in str(future.exception()) for future in waiting)
    replica.member.check_health()
    with pytest.raises(EngineError, match="being replaced"):
        replica.check_ready()
    gate.set()
    wait_until(lambda: not remote.submit(JPEG, Query()).exception(60))


def test_a_replica_is_replaced_if_the_new_worker_lacks_a_decoder(site, replica, monkeypatch):
    def is_failing():
        with suppress(EngineError):
            return replica.member.check_health()
        return True

    monkeypatch.setattr(device, "open_backends", lambda *_: device.JpegBackends())
    site.end(*site.named("worker"))
    wait_until(is_failing)
    with pytest.raises(EngineError, match="in another way"):
        replica.check_ready()


def test_a_worker_is_kept_for_a_replica_that_is_late_to_find_a_restarted_hub(site, replica):
    (worker,) = site.named("worker")
    with site.cut_off(replica.member):
        site.restart_hub()
        for _ in range(5):
            site.ask("scrape", False)
    assert (site.named("worker"), worker.orders.stop) == ([worker], False)


def test_a_model_that_spoils_the_gpu_is_tried_once(site, tmp_path, monkeypatch):
    def launch(lane, *arguments, launch=GpuLane.launch):
        if first in site.named("worker"):
            raise CudaError("CUDA_ERROR_ILLEGAL_ADDRESS")
        launch(lane, *arguments)

    replica = site.replica(blobs := write_blob_model(tmp_path), backend="auto", watch=True)
    (first,) = site.named("worker")
    monkeypatch.setattr(GpuLane, "launch", launch)
    blobs.with_suffix(".names").write_text("rouge\nvert\nbleu")
    wait_until(lambda: "a process died" in replica.models.errors.get("blobs", ""), 60)
    wait_until(lambda: not replica.models.pipeline(None).submit(JPEG, Query()).exception(60))
    assert replica.models.pipeline(None).model.labels[0] == "red"


def test_a_worker_that_cannot_start_fails_the_replica_with_the_cause(site, tmp_path):
    weights = write_blob_model(tmp_path).with_suffix(".weights")
    weights.write_bytes(b"half")
    with pytest.raises(EngineError, match=r"blobs\.weights has 4 bytes"):
        site.replica(weights, backend="auto")


def test_a_cameras_frames_stay_in_the_worker_and_outlast_a_new_model(site, tmp_path):
    def status():
        return site.ask("cameras")[0][1]

    model = write_wide_model(tmp_path)
    with rtsp_server() as host, Publisher(f"rtsp://{host}/door", clip(2)) as publisher:
        camera = {"url": publisher.url, "zones": {"all": [0, 0, 192, 0, 192, 128, 0, 128]}}
        replica = site.replica(model, backend="auto", watch=True, cameras={"door": camera})
        wait_until(lambda: replica.cameras.names and status().counts == {"all": {"inside": 1}})
        preview = site.run(replica.cameras.preview("door", False, None))
        picture = cv2.imdecode(np.frombuffer(preview.jpeg, np.uint8), cv2.IMREAD_COLOR)
        assert np.abs(picture.astype(int) - blob_picture((0, 2, 1))).mean() < 3
        model.with_suffix(".names").write_text("rouge\nvert\nbleu")
        wait_until(lambda: replica.models.pipeline(None).model.labels[0] == "rouge")
        frames = status().frames
        wait_until(lambda: status().frames > frames + 10)
        assert (status().state, fallbacks(site, replica)) == ("live", {})
        assert 0 < len(frame_memory) < 10

        # At a stop, the worker outlasts the host, or the camera would be down for want of it.
        (host,), (worker,) = site.named("host"), site.named("worker")
        site.run(site.hub.stop())
        assert site.ended.index(host.identity.name) < site.ended.index(worker.identity.name)


def test_a_worker_whose_video_decoder_hangs_is_replaced(site, tmp_path, monkeypatch):
    hang = threading.Event()
    monkeypatch.setattr(DecoderGroup, "finish", lambda _: hang.wait(60))
    with rtsp_server() as host, Publisher(f"rtsp://{host}/door", clip(2)) as publisher:
        cameras = {"door": {"url": publisher.url}}
        site.replica(write_wide_model(tmp_path), backend="auto", cameras=cameras, hang_seconds=2)
        (first,) = site.named("worker")
        wait_until(lambda: first not in site.named("worker"), 50)
        hang.set()


def test_shared_memory_is_reused_and_large_pieces_are_given_back():
    shared = memory.SharedMemory()
    for _ in range(3):
        pieces = [shared.share(np.full(size, 7, np.uint8)) for size in (1000, 1000, 64 << 20)]
        assert sorted(piece.place for piece in pieces) == [0, 1 << 16, 1 << 17]
        assert os.fstat(shared.file).st_blocks * 512 > 64 << 20
        del pieces
        shared.collect()
        assert os.fstat(shared.file).st_blocks * 512 < 4 << 20


def test_another_user_cannot_connect(site, replica, monkeypatch):
    monkeypatch.setattr(wire.os, "getuid", lambda: -1)
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.settimeout(60)
        stranger.connect(f"\0{replica.member.orders.worker_address}")
        assert stranger.recv(1) == b""
