"""`serve --ray-address`, against a Ray that somebody else started."""

import json
import subprocess
import sys

import pytest

from tests.support.models import blob_picture, encode
from tests.support.server import Server, wait_until

pytestmark = pytest.mark.slow

CLUSTER = """
import json, os, sys
from yoloserve.service.ray.local import private_environment
with private_environment() as folder:
    del os.environ["RAY_SERVE_HAPROXY_BINARY_PATH"]
    import ray
    options = {"num_cpus": 1, "include_dashboard": False, "object_store_memory": 80 << 20}
    options |= {"_temp_dir": str(folder), "_node_ip_address": "127.0.0.1"}
    ray.init("local", log_to_driver=False, **options)
    print(json.dumps([ray.get_runtime_context().gcs_address, dict(os.environ)]), flush=True)
    sys.stdin.read()
    print(len([node for node in ray.nodes() if node["Alive"]]))
    ray.shutdown()
"""


def test_it_serves_on_the_cluster_and_leaves_it_running(blobs):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], **pipes) as cluster:
        address, environment = json.loads(cluster.stdout.readline())
        with Server("--model", blobs, "--ray-address", address, env=environment) as server:
            (image,) = server.detect(encode(blob_picture((2, 1, 1)))).json()["images"]
            assert not server.replicas()  # they are the cluster's processes
            wait_until(lambda: "do not pass through yoloserve-haproxy" in server.log)
        assert [found["label"] for found in image["detections"]] == ["blue"]
        assert server.process.returncode == 0
        assert cluster.communicate(timeout=60)[0] == "1\n"
