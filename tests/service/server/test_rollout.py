"""Replicas that share a coordinator, in one process. tests/test_training.py has them on Ray."""

import asyncio
import hashlib
import json
import os
import shutil
import threading
import time
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from tests.service.video.clips import write_clip
from tests.support.foreign import write_detector
from tests.support.int8 import write_blob_pictures
from tests.support.models import blob_picture, write_blob_model
from tests.support.server import wait_until
from yoloserve.engines.errors import EngineError, ModelError
from yoloserve.service.http.app import App
from yoloserve.service.query import Query
from yoloserve.service.server import models as models_module
from yoloserve.service.server.metrics import Metrics, exposition, merged
from yoloserve.service.server.models import Models
from yoloserve.service.server.replica import Replica
from yoloserve.service.server.rollout import follower, watcher
from yoloserve.service.server.rollout.coordinator import Coordinator
from yoloserve.service.server.rollout.last_good import LastGood
from yoloserve.service.server.worker.client import WorkerLost
from yoloserve.service.settings import Settings

RED = blob_picture((0, 1, 1))


class Cluster:
    def __init__(self, folder):
        self.dead, self.replicas, self.metrics, self._folder = set(), {}, [], folder
        self.restart_coordinator()

    def restart_coordinator(self):
        self.coordinator = Coordinator(self._folder, lambda name: name not in self.dead)

    def start(self, source, kind=Models, **options):
        name, metrics = f"replica {len(self.metrics)}", Metrics()
        self.metrics.append(metrics)
        settings = Settings.given(model=[str(source)], backend="cpu", **options)
        try:
            self.replicas[name] = kind(settings, metrics, 1, self.coordinator, name)
        except Exception:
            self.coordinator.leave(name)
            raise
        return self.replicas[name]

    def restart(self, source, **options):
        """As a new server, once the old one has saved what it serves."""
        settings = Settings.given(model=[str(source)], **options)
        for name, models in self.replicas.items():
            served = [(one["name"], one["sha256"]) for one in models.describe()]
            saved = LastGood(settings).versions
            wait_until(lambda: [(n, v.sha256) for n, v in saved().items()] == served, 60)  # noqa: B023
            models.stop_watching()
            self.dead.add(name)
        self._folder = self._folder / "next"
        self.restart_coordinator()
        return self.start(source, **options)

    def wait_for(self, condition):
        alive = [models for name, models in self.replicas.items() if name not in self.dead]
        wait_until(lambda: all(map(condition, alive)), 60)

    def has_series(self, line):
        return line in exposition(merged(one.snapshot() for one in self.metrics)).decode()


@pytest.fixture
def cluster(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(follower, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(watcher, "REST_SECONDS", 0.1)
    monkeypatch.setattr(models_module, "GRACE_SECONDS", 0)
    cluster = Cluster(tmp_path_factory.mktemp("hub"))
    yield cluster
    for models in cluster.replicas.values():
        models.stop_watching()
        for pipeline in models.pipelines.values():
            pipeline.close()


@pytest.fixture
def weights(tmp_path):
    return write_blob_model(tmp_path).with_suffix(".weights")


def retrained(weights):
    """The same size, but it takes red for green and green for red."""
    data = weights.read_bytes()
    return data[:-36] + data[-24:-12] + data[-36:-24] + data[-12:]


def label(models, name=None):
    pipeline = models.pipeline(name)
    result = pipeline.submit(RED, Query()).result().to_result(pipeline.model.labels)
    return result.detections[0].label


def test_a_later_replica_gets_the_bytes_that_the_server_started_with(cluster, weights):
    digest = hashlib.sha256(weights.read_bytes()).hexdigest()
    first = cluster.start(weights)
    weights.write_bytes(retrained(weights))
    weights.with_suffix(".names").write_text("a\nb\nc")
    second = cluster.start(weights)
    weights.unlink()
    cluster.restart_coordinator()
    for models in (first, second, cluster.start(weights)):
        assert (label(models), models.describe()[0]["sha256"]) == ("red", digest)


def test_a_start_that_failed_reads_the_files_again(cluster, weights):
    good = weights.read_bytes()
    weights.write_bytes(good[:20] + np.full(44, np.nan, "<f4").tobytes())
    with pytest.raises(ModelError, match=r"^blobs\.weights holds NaN"):
        cluster.start(weights)
    weights.write_bytes(good)
    assert label(cluster.start(weights)) == "red"


def test_an_onnx_file_travels_with_its_external_weights(cluster, tmp_path):
    path = write_detector(tmp_path / "foreign.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="foreign.weights")
    cluster.start(path)
    (tmp_path / "foreign.weights").unlink()
    (entry,) = cluster.start(path).describe()
    assert entry["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()


def test_new_weights_reach_every_replica_and_no_request_fails(cluster, weights):
    replicas = [cluster.start(weights, watch=True) for _ in range(2)]
    old, stop = weakref.ref(replicas[0].pipeline(None)), threading.Event()

    def client(models):
        answers = []
        while not stop.wait(0.01) or not answers:
            models.requests.add(token := object())
            answers.append(label(models))
            models.requests.discard(token)
        return [*answers, label(models)]

    with ThreadPoolExecutor(2) as pool:
        clients = pool.map(client, replicas)
        try:
            before = weights.stat()
            weights.write_bytes(retrained(weights))
            os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))  # as `cp -p` does
            cluster.wait_for(lambda models: label(models) == "green")
        finally:
            stop.set()
    for answers in clients:
        assert answers == sorted(answers, reverse=True)  # no red follows a green
    wait_until(lambda: old() is None, 60)
    assert label(cluster.start(weights)) == "green"
    assert len(list((cluster.coordinator.scratch / "files").iterdir())) == 2


def test_a_request_keeps_its_pipeline_until_it_ends(cluster, weights):
    models = cluster.start(weights, watch=True)
    models.requests.add(token := object())
    old = models.pipeline(None)
    weights.with_suffix(".names").write_text("rot\ngr\u00fcn\nblau")
    cluster.wait_for(lambda models: label(models) == "rot")
    time.sleep(0.3)
    assert len(old.submit(RED, Query()).result().detections) == 1
    models.requests.discard(token)
    old = weakref.ref(old)
    wait_until(lambda: old() is None, 60)


@pytest.mark.parametrize(
    ("suffix", "damage", "cause"),
    [
        (".weights", lambda data: data[:100], "has 100 bytes"),
        (".weights", lambda data: data[:20] + b"\xff" * 176, "NaN"),
        (".weights", None, "no file"),
        (".cfg", lambda data: data[:60], r"no [yolo]"),
        (".names", lambda data: b"red", "1 labels"),
        (".names", None, "class numbers"),
    ],
)
def test_a_bad_file_leaves_the_old_model_serving(cluster, weights, suffix, damage, cause, caplog):
    replicas = [cluster.start(weights, watch=True) for _ in range(2)]
    file = weights.with_suffix(suffix)
    good = file.read_bytes()
    file.write_bytes(damage(good)) if damage else file.unlink()
    cluster.wait_for(lambda models: cause in (models.describe()[0]["error"] or ""))
    assert [label(models) for models in replicas] == ["red", "red"]
    assert cluster.has_series('yoloserve_model_error{model="blobs"} 1.0')
    wait_until(lambda: cause in caplog.text, 60)
    assert label(cluster.start(weights, watch=True)) == "red"
    file.write_bytes(good)
    cluster.wait_for(lambda models: not models.errors)
    assert cluster.has_series('yoloserve_model_error{model="blobs"} 0.0')


def test_a_folder_gains_models_and_a_bad_one_holds_up_no_other(cluster, weights):
    models = cluster.start(weights.parent, watch=True)
    write_blob_model(weights.parent, "a").with_suffix(".weights").write_bytes(b"half")
    write_blob_model(weights.parent, "added", ("x", "y", "z"))
    cluster.wait_for(lambda models: "added" in models.pipelines and list(models.errors) == ["a"])
    assert (label(models), label(models, "added")) == ("red", "x")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:100], lambda data: data[:20] + b"\xff" * 176]
)
def test_a_bad_file_does_not_stop_the_next_start(cluster, weights, damage):
    good = retrained(weights)
    cluster.start(weights, watch=True)
    weights.write_bytes(good)
    cluster.wait_for(lambda models: label(models) == "green")
    weights.write_bytes(damage(good))
    models = cluster.restart(weights, watch=True)
    assert (label(models), list(models.errors)) == ("green", ["blobs"])
    weights.write_bytes(good)
    cluster.wait_for(lambda models: not models.errors)


def test_a_restart_keeps_the_default_and_passes_over_a_bad_added_model(cluster, weights):
    cluster.start(weights.parent, watch=True)
    write_blob_model(weights.parent, "a").with_suffix(".weights").write_bytes(b"half")
    write_blob_model(weights.parent, "added", ("x", "y", "z"))
    cluster.wait_for(lambda models: "added" in models.pipelines)
    models = cluster.restart(weights.parent, watch=True)
    assert (list(models.pipelines), list(models.errors)) == (["blobs", "added"], ["a"])


def test_a_first_start_with_nothing_good_to_serve_fails(cluster, weights):
    weights.write_bytes(b"half")
    with pytest.raises(ModelError, match="4 bytes"):
        cluster.start(weights, watch=True)


def test_labels_that_would_stop_a_camera_are_not_rolled_out(cluster, weights):
    options = {"watch": True, "cameras": {"door": {"url": "rtsp://127.0.0.1/a", "classes": "red"}}}
    models = cluster.start(weights, **options)
    weights.with_suffix(".names").write_text("rot\ngreen\nblue")
    cluster.wait_for(lambda models: "would stop the camera door" in models.errors.get("blobs", ""))
    assert label(models) == label(cluster.restart(weights, **options)) == "red"
    weights.with_suffix(".names").write_text("green\nred\nblue")
    cluster.wait_for(lambda models: label(models) == "green")


def test_a_configmap_changes_by_one_link(cluster, tmp_path):
    for name, labels in (("..1", "abc"), ("..2", "xyz")):
        (tmp_path / name).mkdir()
        write_blob_model(tmp_path / name, labels=labels)
    (tmp_path / "..data").symlink_to("..1")
    for file in (tmp_path / "..1").iterdir():
        (tmp_path / file.name).symlink_to(f"..data/{file.name}")
    assert label(cluster.start(tmp_path, watch=True)) == "a"
    (tmp_path / "..data_tmp").symlink_to("..2")
    (tmp_path / "..data_tmp").replace(tmp_path / "..data")
    cluster.wait_for(lambda models: label(models) == "x")


def test_if_one_replica_cannot_load_it_none_swaps_until_it_can(cluster, weights, monkeypatch):
    monkeypatch.setattr(watcher, "FIRST_RETRY_SECONDS", 0.2)
    is_full = threading.Event()

    class Crowded(Models):
        def _open(self, model):
            if is_full.is_set():
                raise EngineError("the GPU is out of memory")
            return super()._open(model)

    replicas = [cluster.start(weights, kind, watch=True) for kind in (Models, Crowded)]
    is_full.set()
    weights.write_bytes(retrained(weights))
    cluster.wait_for(lambda models: models.errors == {"blobs": "the GPU is out of memory"})
    assert [label(models) for models in replicas] == ["red", "red"]
    is_full.clear()
    cluster.wait_for(lambda models: label(models) == "green" and not models.errors)


def test_files_that_killed_a_replica_are_not_given_to_the_next(cluster, weights):
    opened = Counter()

    class Doomed(Models):
        def _open(self, model):
            opened[self] += 1
            if opened[self] == 2:
                cluster.dead.add("replica 0")
                threading.Event().wait()  # as its process would be gone, it tells nobody
            return super()._open(model)

    cluster.start(weights, Doomed, watch=True)
    survivor = cluster.start(weights, watch=True)
    weights.write_bytes(retrained(weights))
    wait_until(lambda: "a process died" in survivor.errors.get("blobs", ""), 60)
    assert label(survivor) == "red"
    weights.touch()
    cluster.wait_for(lambda models: label(models) == "green")


def test_files_that_killed_a_gpus_worker_are_not_tried_again(cluster, weights, monkeypatch):
    monkeypatch.setattr(watcher, "FIRST_RETRY_SECONDS", 0.2)
    opened = []

    class Bereaved(Models):
        def _open(self, model):
            opened.append(model)
            if len(opened) == 2:
                raise WorkerLost("the GPU's worker process has ended")
            return super()._open(model)

    models = cluster.start(weights, Bereaved, watch=True)
    weights.write_bytes(retrained(weights))
    wait_until(lambda: "a process died" in models.errors.get("blobs", ""), 60)
    assert (label(models), len(opened)) == ("red", 2)


def test_every_replica_gets_the_readers_int8_model(cluster, weights, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLOSERVE_CACHE_DIR", str(tmp_path / "cache"))
    pictures = write_blob_pictures(tmp_path / "pictures")
    options = {"precision": "int8", "calibration": pictures, "watch": True}
    first = cluster.start(weights, **options)
    shutil.rmtree(pictures)
    shutil.rmtree(tmp_path / "cache")
    second = cluster.start(weights, **options)
    found = [one.pipeline(None).submit(RED, Query()).result().detections for one in (first, second)]
    assert found[0].to_list() == found[1].to_list() != []

    weights.write_bytes(retrained(weights))
    cluster.wait_for(lambda models: "is not a folder" in models.errors.get("blobs", ""))
    write_blob_pictures(pictures)
    weights.touch()
    cluster.wait_for(lambda models: label(models) == "green")
    digest = hashlib.sha256(weights.read_bytes()).hexdigest()
    for (entry,) in (first.describe(), second.describe()):
        assert (entry["name"], entry["precision"], entry["sha256"]) == ("blobs", "int8", digest)


def test_a_video_under_way_ends_on_the_old_model(cluster, weights, tmp_path):
    settings = Settings.given(model=[str(weights)], backend="cpu", watch=True)
    replica = Replica(settings, Metrics(), None, scrape=None, coordinator=cluster.coordinator)
    cluster.replicas["only"] = replica.models
    upload = [
        {"type": "http.request", "body": write_clip(tmp_path / "a.mp4", [RED] * 200).read_bytes()}
    ]
    scope = {"type": "http", "method": "POST", "path": "/track", "query_string": b"", "headers": []}
    lines = []

    async def receive():
        return upload.pop() if upload else await asyncio.Future()

    async def send(message):
        lines.extend(message.get("body", b"").splitlines())
        if len(lines) == 1:  # the client reads no more until the swap is over
            weights.write_bytes(retrained(weights))
            await asyncio.to_thread(cluster.wait_for, lambda models: label(models) == "green")
            await asyncio.sleep(0.3)

    asyncio.run(App(replica)(scope, receive, send))
    assert [json.loads(line)["detections"][0]["label"] for line in lines] == ["red"] * 200
