"""`serve --ray-address`, against a Ray that somebody else started.

It has a simulated GPU, so two replicas share a worker.
"""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import simulated_gpu
from tests.support.models import blob_picture, encode
from tests.support.server import Server, answers, series, wait_until

from .support import ray_cluster

pytestmark = pytest.mark.slow

BLUE = encode(blob_picture((2, 1, 1)))


@pytest.fixture
def cluster(reuse):
    return reuse(ray_cluster, gpus=1, env=simulated_gpu.environment())


@pytest.fixture
def joined(reuse, cluster, blobs):
    options = ("--model", blobs, "--ray-address", cluster.address, "--replicas", 2)
    return reuse(Server, *options, env=cluster.environment)


def labels(reply):
    return [found["label"] for found in reply.json()["images"][0]["detections"]]


def test_the_clusters_replicas_answer_through_one_worker(cluster, joined):
    pictures = 'batch_size_sum{model="blobs"}'
    before = series(joined, pictures)
    with ThreadPoolExecutor(4) as pool:
        assert list(map(labels, pool.map(joined.detect, [BLUE] * 20))) == [["blue"]] * 20
    assert joined.detect(b"text").status_code == 415
    (model,) = joined.client.get("/models").json()["models"]
    assert (model["labels"], model["backend"]) == (["red", "green", "blue"], "fused")
    assert not joined.replicas()  # they are the cluster's processes
    assert [len(cluster.titled(title)) for title in ("ServeReplica", "GpuWorker")] == [2, 1]
    assert (series(joined, pictures) - before, series(joined, "replicas")) == (20, 2)
    wait_until(lambda: "do not pass through yoloserve-haproxy" in joined.log)


@pytest.mark.parametrize("fault", ["kill", "suspend"])
def test_a_lost_worker_is_replaced_without_its_replicas(cluster, joined, fault):
    (worker,), replicas = cluster.titled("GpuWorker"), cluster.titled("ServeReplica")
    getattr(worker, fault)()
    reply = joined.detect(BLUE)
    assert reply.status_code == 503
    wait_until(lambda: re.search("get a 503: .*worker is being replaced", joined.log))
    wait_until(lambda: not worker.is_running())
    wait_until(lambda: answers(joined.client, "/readyz"))
    assert labels(wait_until(lambda: (r := joined.detect(BLUE)).is_success and r)) == ["blue"]
    assert cluster.titled("ServeReplica") == replicas


@pytest.mark.spoils
def test_stopping_leaves_the_cluster_running_and_nothing_of_ours(cluster, joined):
    joined.stop()
    assert joined.process.returncode == 0
    wait_until(lambda: not cluster.titled("GpuWorker") + cluster.titled("ServeReplica"))
    assert cluster.stop() == 1
