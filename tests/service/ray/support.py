import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from tests.support.server import titled

CLUSTER = """
import json, os, sys
from yoloserve.service.ray.local import private_environment
with private_environment() as folder:
    del os.environ["RAY_SERVE_HAPROXY_BINARY_PATH"]
    import ray
    options = {"num_cpus": 1, "include_dashboard": False, "object_store_memory": 80 << 20}
    options |= {"num_gpus": int(sys.argv[1])}
    options |= {"_temp_dir": str(folder), "_node_ip_address": "127.0.0.1"}
    ray.init("local", log_to_driver=False, **options)
    print(json.dumps([ray.get_runtime_context().gcs_address, dict(os.environ)]), flush=True)
    sys.stdin.read()
    print(len([node for node in ray.nodes() if node["Alive"]]))
    ray.shutdown()
"""


@dataclass
class Cluster:
    process: subprocess.Popen
    address: str
    environment: dict

    def titled(self, title):
        return titled(title, psutil.Process(self.process.pid).children(recursive=True))

    def stop(self):
        """Returns how many nodes were still alive."""
        return int(self.process.communicate(timeout=60)[0])


@contextmanager
def ray_cluster(gpus=0, env=None):
    """A Ray that somebody else has started. It takes our word for its GPUs."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    pipes["env"] = os.environ | (env or {})
    with subprocess.Popen([sys.executable, "-c", CLUSTER, str(gpus)], **pipes) as process:
        cluster = Cluster(process, *json.loads(process.stdout.readline()))
        try:
            yield cluster
        finally:
            if process.poll() is None:
                cluster.stop()
