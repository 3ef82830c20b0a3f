"""`--watch` replaces the models of running replicas."""

import asyncio
import hashlib
import json
import os
import shutil
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.video.clips import write_clip
from tests.support.int8 import write_blob_pictures
from tests.support.models import write_blob_model
from tests.support.server import wait_until
from yoloserve.engines.errors import EngineError
from yoloserve.service.http.app import App
from yoloserve.service.query import Query
from yoloserve.service.server.rollout import watcher

from .support import RED, label, retrained


def test_new_weights_reach_every_replica_and_no_request_fails(cluster, weights):
    replicas = [cluster.start(weights, watch=True) for _ in range(2)]
    old, stop = weakref.ref(replicas[0].pipeline(None)), threading.Event()

    def client(models):
        answers = []
        while not stop.wait(0.01) or not answers:
            models.users[token := object()] = None
            answers.append(label(models))
            del models.users[token]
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
    assert len(list((cluster.site.folder / "hub/1").iterdir())) == 2


def test_a_request_keeps_its_pipeline_until_it_ends(cluster, weights):
    models = cluster.start(weights, watch=True)
    models.users[token := object()] = None
    old = models.pipeline(None)
    weights.with_suffix(".names").write_text("rot\ngr\u00fcn\nblau")
    cluster.wait_for(lambda models: label(models) == "rot")
    time.sleep(0.3)
    assert len(old.submit(RED, Query()).result().detections) == 1
    del models.users[token]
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
    caplog.set_level("INFO")
    file.write_bytes(good)
    cluster.wait_for(lambda models: not models.errors)
    wait_until(lambda: "blobs: its error has cleared" in caplog.text, 60)
    assert cluster.has_series('yoloserve_model_error{model="blobs"} 0.0')


def test_a_folder_gains_models_and_a_bad_one_holds_up_no_other(cluster, weights):
    models = cluster.start(weights.parent, watch=True)
    write_blob_model(weights.parent, "a").with_suffix(".weights").write_bytes(b"half")
    write_blob_model(weights.parent, "added", ("x", "y", "z"))
    cluster.wait_for(lambda models: "added" in models.pipelines and list(models.errors) == ["a"])
    assert (label(models), label(models, "added")) == ("red", "x")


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


def test_if_one_replica_cannot_load_it_none_swaps_until_it_can(
    cluster, weights, monkeypatch, before_opening
):
    def refuse_if_full(name):
        if name in full:
            raise EngineError("the GPU is out of memory")

    monkeypatch.setattr(watcher, "FIRST_RETRY_SECONDS", 0.2)
    replicas, full = [cluster.start(weights, watch=True) for _ in range(2)], {"replica-1"}
    before_opening(refuse_if_full)
    weights.write_bytes(retrained(weights))
    cluster.wait_for(lambda models: models.errors == {"blobs": "the GPU is out of memory"})
    assert [label(models) for models in replicas] == ["red", "red"]
    full.clear()
    cluster.wait_for(lambda models: label(models) == "green" and not models.errors)


def test_files_that_killed_a_replica_are_not_given_to_the_next(cluster, weights, dies_at_loading):
    _, survivor = (cluster.start(weights, watch=True) for _ in range(2))
    dies_at_loading("replica-0")
    weights.write_bytes(retrained(weights))
    wait_until(lambda: "a process died" in survivor.errors.get("blobs", ""), 60)
    assert label(survivor) == "red"
    weights.touch()
    cluster.wait_for(lambda models: label(models) == "green")


def test_a_file_name_that_is_not_utf8_is_named_and_stops_nothing(cluster, weights):
    models = cluster.start(weights.parent, watch=True)
    write_blob_model(weights.parent, "caf\udce9")
    wait_until(lambda: "not in UTF-8" in models.errors.get("caf\\udce9", ""))
    assert cluster.has_series('yoloserve_model_error{model="blobs"} 0')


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
    replica = cluster.site.replica(weights, watch=True)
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
