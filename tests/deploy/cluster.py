"""Two Ray nodes on loopback, started with what the chart gives its pods."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.server import answers, wait_until
from yoloserve.service.ray.local import FILES, PRIVATE, reserve_ports
from yoloserve.service.ray.proxy import VARIABLE

from .support import container, environment, groups, running, serve_config

APPLICATIONS = "/api/serve/applications/"
DEMAND = """
import json, sys
from ray._raylet import GcsClient
from ray.autoscaler.v2.sdk import get_cluster_resource_state
pending = get_cluster_resource_state(GcsClient(sys.argv[1])).pending_resource_requests
print(json.dumps([dict(one.request.resources_bundle) for one in pending for _ in range(one.count)]))
"""


@dataclass
class Node:
    group: dict
    agent_port: str
    serve_port: str

    @property
    def url(self):
        return f"http://127.0.0.1:{self.serve_port}"

    def passes(self, probe):
        """Run one of the chart's probes as a kubelet would, but on this node's ports."""
        if "exec" in probe:
            command = [
                part.replace(":8000/", f":{self.serve_port}/") for part in probe["exec"]["command"]
            ]
            return subprocess.run(command, timeout=60).returncode == 0
        port = {52365: self.agent_port}[probe["httpGet"]["port"]]
        with httpx.Client(trust_env=False) as client:
            return answers(client, f"http://127.0.0.1:{port}{probe['httpGet']['path']}")

    def is_alive(self):
        probes = container(self.group)
        return self.passes(probes["startupProbe"]) and self.passes(probes["livenessProbe"])


@dataclass
class Cluster:
    nodes: list[Node]
    dashboard: httpx.Client
    address: str
    env: dict

    def actors(self, kind):
        """Those that are running."""
        found = self.dashboard.get("/api/v0/actors").raise_for_status().json()["data"]["result"]
        return [a for a in found["result"] if (a["class_name"], a["state"]) == (kind, "ALIVE")]

    def pending_demand(self):
        """The resources of each request for which Ray's autoscaler would add a node."""
        command = [sys.executable, "-c", DEMAND, self.address]
        return json.loads(subprocess.check_output(command, env=self.env, timeout=60))

    def replicas(self):
        applications = self.dashboard.get(APPLICATIONS).raise_for_status().json()["applications"]
        assert applications["yoloserve"]["status"] != "DEPLOY_FAILED", applications
        return applications["yoloserve"]["deployments"]["Detector"]["replicas"]

    def has(self, count):
        return [replica["state"] for replica in self.replicas()] == ["RUNNING"] * count


@contextmanager
def deployed(objects, slots, resources=({}, {})):
    """The chart's Serve config, sent as KubeRay sends it. `slots` is each node's replicas."""
    token, (port, gcs_port) = secrets.token_hex(), reserve_ports(2)
    with ExitStack() as stack:
        root = stack.enter_context(
            tempfile.TemporaryDirectory(dir="/tmp", prefix="ys-", ignore_cleanup_errors=True)
        )
        client = httpx.Client(
            base_url=f"http://127.0.0.1:{port}",
            headers={"Authorization": f"Bearer {token}"},
            timeout=120,
            trust_env=False,
        )
        stack.enter_context(client)
        nodes = [Node(group, *reserve_ports(2)) for group in groups(objects)]
        options = [
            {
                "env": environment(node.group) | _private(Path(root, str(number)), node),
                "num_cpus": slots[number],
                "resources": resources[number],
                "object_store_memory": int(node.group["rayStartParams"]["object-store-memory"]),
                "node_ip_address": "127.0.0.1",
                "dashboard_agent_listen_port": int(node.agent_port),
            }
            for number, node in enumerate(nodes)
        ]
        options[0] |= {"include_dashboard": True, "dashboard_port": int(port), "no_monitor": True}
        options[0]["gcs_server_port"] = int(gcs_port)
        env = os.environ | options[0]["env"] | {"RAY_AUTH_TOKEN": token, "RAY_TMPDIR": root}
        process = stack.enter_context(
            running(sys.executable, "-m", "tests.deploy.nodes", json.dumps(options), env=env)
        )
        wait_until(lambda: process.poll() is not None or all(n.is_alive() for n in nodes), 180)
        assert process.poll() is None, "Ray did not start"
        config = serve_config(objects)
        config["http_options"] = {"host": "127.0.0.1", "port": int(nodes[0].serve_port)}
        reply = client.put(APPLICATIONS, json=config)
        assert reply.is_success, reply.text
        yield Cluster(nodes, client, f"127.0.0.1:{gcs_port}", env | {"RAY_AUTH_MODE": "token"})


def _private(folder, node):
    """Files and ports that a pod would have to itself, and no contact with the outside."""
    folder.mkdir()
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    ports = reserve_ports(5)
    return PRIVATE | {
        **{f"RAY_SERVE_HAPROXY_{key}": str(folder / key.lower()) for key in FILES},
        "RAY_SERVE_HAPROXY_SERVER_STATE_BASE": str(folder),
        "RAY_SERVE_HAPROXY_METRICS_SOCKET_PATH": str(folder / "metrics"),
        "RAY_SERVE_HAPROXY_STATS_PORT": ports[0],
        "RAY_SERVE_HAPROXY_METRICS_PORT": ports[1],
        "RAY_SERVE_FALLBACK_PROXY_HTTP_PORT": ports[2],
        "RAY_SERVE_FALLBACK_PROXY_GRPC_PORT": ports[3],
        VARIABLE: str(Path(sys.executable).with_name(Path(environment(node.group)[VARIABLE]).name)),
        "RAY_SERVE_WORKER_PROXY_HTTP_PORT": node.serve_port,
        "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{ports[4]}",
        "RAY_memory_monitor_refresh_ms": "0",
        "HOME": str(folder),
    }
