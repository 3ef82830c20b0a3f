"""What a replica serves when it starts or returns, whatever has become of the files."""

import hashlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from tests.support.foreign import write_detector
from tests.support.models import write_blob_model
from tests.support.server import wait_until
from yoloserve.engines.errors import ModelError
from yoloserve.service.server.hub import supervisor
from yoloserve.service.server.rollout.last_good import LastGood
from yoloserve.service.settings import Settings

from .support import label, retrained


def test_a_later_replica_gets_the_bytes_that_the_server_started_with(cluster, weights):
    digest = hashlib.sha256(weights.read_bytes()).hexdigest()
    first = cluster.start(weights)
    weights.write_bytes(retrained(weights))
    weights.with_suffix(".names").write_text("a\nb\nc")
    second = cluster.start(weights)
    weights.unlink()
    cluster.site.restart_hub()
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


def test_files_that_kill_a_replica_do_not_stop_the_next_start(
    site, cluster, weights, dies_at_loading
):
    cluster.start(weights, watch=True)
    wait_until(LastGood(Settings.given(model=[str(weights)])).versions)
    site.end(*site.named("replica"))
    weights.write_bytes(retrained(weights))
    ended = dies_at_loading("replica-1")
    cluster.launch += 1
    first = ThreadPoolExecutor().submit(cluster.start, weights, watch=True)
    wait_until(lambda: "replica-1" in site.dead)
    survivor = cluster.start(weights, watch=True)
    assert label(survivor) == "red"
    wait_until(lambda: "a process died" in survivor.errors.get("blobs", ""))
    site.dead.remove("replica-1")  # so that its thread can end
    ended.set()
    first.exception(60)


def test_a_replica_of_an_earlier_launch_still_starts(site, weights):
    site.replica(weights, launch=2)
    assert label(site.replica(weights, launch=1).models) == "red"


def test_a_replica_that_was_taken_for_dead_is_counted_once(site, cluster, weights, monkeypatch):
    replica, once = site.replica(weights), 'route="/x",status="200"} 1.0'
    replica.metrics.count_request("/x", 200, 0.1)
    wait_until(lambda: cluster.has_series(once))
    with monkeypatch.context() as patch, site.cut_off(replica.member):
        patch.setattr(supervisor, "SILENT_ROUNDS", 2)
        wait_until(lambda: not cluster.has_series("yoloserve_replicas 1"))
    wait_until(lambda: cluster.has_series("yoloserve_replicas 1"))
    assert cluster.has_series(once)


def test_a_replica_starts_after_a_cleaner_has_removed_the_servers_files(site, cluster, weights):
    cluster.start(weights)
    weights.unlink()
    (site.folder / "hub").rename(site.folder / "removed")  # at once, as the hub writes there
    assert label(cluster.start(weights)) == "red"
    wait_until(lambda: len(list((site.folder / "hub/1").glob("?" * 64))) == 2)
    wait_until((site.folder / "hub/checkpoint").exists)
    site.restart_hub()
    assert label(cluster.start(weights)) == "red"
