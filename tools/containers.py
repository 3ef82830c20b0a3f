"""Checks in real containers that take too long for CI. None needs a GPU.

    python -m tools.containers [doctor] [chart] [systemd]

doctor   builds the GPU image with TensorRT-RTX, and runs `doctor` in it.
chart    runs the chart's head and worker from that image, and has the worker answer.
systemd  runs deploy/systemd/yoloserve.service under systemd, and stops it under a request.

It needs root, the package indexes, and the programs that .ci/run installs. The containers are on a
network that leads nowhere. With no GPU the backend `auto` takes the CPU, and the model is `codes`.
"""

import re
import secrets
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx

from tests.deploy.cluster import APPLICATIONS
from tests.deploy.podman import Podman, private_network, private_podman
from tests.deploy.support import ROOT, container, environment, groups, render, serve_config
from tests.support.server import answers, wait_until

SAMPLE = (ROOT / "service/web/sample.jpg").read_bytes()
KEY = secrets.token_hex()
START_SECONDS = 600


def doctor(podman: Podman) -> None:
    report = podman("run", "--rm", "--network=none", gpu_image(podman), "doctor")
    print(report)
    for part in ("fused", "TensorRT", "compiler", "decoder"):  # all that needs no driver
        assert re.search(rf"^\s*{part}\s+ok\b", report, re.M), f"doctor finds no {part}"


def chart(podman: Podman) -> None:
    """The default values, but for the model and a key. Ray takes `num-gpus` on trust."""
    values = {"image": gpu_image(podman), "models": ["codes"], "apiKey": {"secretName": "key"}}
    objects, token = render(values), secrets.token_hex()
    head, worker = groups(objects)
    given = {"YOLOSERVE_API_KEY": KEY, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
    with private_network(podman), http_client(KEY) as client, http_client(token) as operator:
        podman("network", "create", "pods")
        head_host = start_pod(podman, "head", head, given, "--head --no-monitor")
        dashboard = f"http://{head_host}:8265{APPLICATIONS}"
        wait_for(podman, "head", lambda: answers(operator, dashboard))
        worker_host = start_pod(podman, "worker", worker, given, "--address=head:6379")
        operator.put(dashboard, json=serve_config(objects)).raise_for_status()

        def replica_hosts() -> list[str]:
            application = operator.get(dashboard).json()["applications"]["yoloserve"]
            assert application["status"] != "DEPLOY_FAILED", application
            if application["status"] != "RUNNING":
                return []
            return [one["node_ip"] for one in application["deployments"]["Detector"]["replicas"]]

        assert wait_for(podman, "worker", replica_hosts) == [worker_host] * 2
        for name, group, host in (("head", head, head_host), ("worker", worker, worker_host)):
            for kind in ("startupProbe", "livenessProbe", "readinessProbe"):
                wait_until(prober(podman, client, name, host, container(group)[kind]))
            require_detections(client, f"http://{host}:8000")
            print(f"the {name} passes its probes, and answers from the worker's replicas")
        logs = podman("exec", "worker", "sh", "-c", "cat /tmp/ray/session_latest/logs/worker-*.err")
        assert "has a GPU, but runs on the CPU: no NVIDIA driver" in logs
        assert "yoloserve_replicas 2" in client.get(f"http://{head_host}:8000/metrics").text


def start_pod(podman: Podman, name: str, group: Any, given: dict[str, str], role: str) -> str:
    """Starts Ray's container with the command that KubeRay would write. Returns its address."""
    ray, user = container(group), group["template"]["spec"]["securityContext"]
    parameters = {"dashboard-host": "0.0.0.0"} if "--head" in role else {}
    parameters |= {"metrics-export-port": 8080, "dashboard-agent-listen-port": 52365}
    flags = " ".join(f"--{k}={v}" for k, v in (parameters | group["rayStartParams"]).items())
    options = [f"--env={k}={v}" for k, v in (environment(group) | given).items()]
    options += [f"--user={user['runAsUser']}:{user['runAsGroup']}", "--shm-size=1g"]
    options += [f"--cap-drop={one}" for one in ray["securityContext"]["capabilities"]["drop"]]
    options += ["--security-opt=no-new-privileges", "--no-healthcheck", "--entrypoint=/bin/bash"]
    for mount in ray.get("volumeMounts", []):
        mode = "ro" if mount.get("readOnly") else "rw"
        options.append(f"--volume={mount['name']}:{mount['mountPath']}:{mode}")
    command = f"ulimit -n 65536; ray start {role} --block {flags}"
    podman("run", "-d", "--name", name, "--network=pods", *options, ray["image"], "-c", command)
    return address_of(podman, name)


def prober(
    podman: Podman, client: httpx.Client, name: str, host: str, probe: Any
) -> Callable[[], bool]:
    if "exec" in probe:
        return lambda: podman.succeeds("exec", name, *probe["exec"]["command"])
    return lambda: answers(client, "http://{}:{port}{path}".format(host, **probe["httpGet"]))


def systemd(podman: Podman) -> None:
    """The manual's steps, with the CPU image's environment as the one in /opt/yoloserve."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Dockerfile").write_text(
            f"FROM {podman.build('cpu')}\nUSER root\n"
            "RUN apt-get update && apt-get install --yes --no-install-recommends systemd\n"
            "RUN ln -s venv /opt/yoloserve && userdel --remove yoloserve && useradd --system "
            "--home-dir /var/lib/yoloserve yoloserve\nWORKDIR /\n"
            'ENTRYPOINT ["/lib/systemd/systemd"]\n'
        )
        podman("build", "--network=host", "--pull-never", "-t", "yoloserve:systemd", folder)
    options = f"YOLOSERVE_MODEL=codes\nYOLOSERVE_API_KEY={KEY}\nYOLOSERVE_HOST=0.0.0.0\n"
    with private_network(podman), http_client(KEY) as client, ThreadPoolExecutor() as pool:
        # The unit's own mounts, which hide /home and the like, need that capability.
        run = ["--systemd=always", "--cap-add=SYS_ADMIN", "--shm-size=1g", "--no-healthcheck"]
        podman("run", "-d", "--name=host", *run, "yoloserve:systemd")
        podman("cp", ROOT / "deploy/systemd/yoloserve.service", "host:/etc/systemd/system/")
        podman("exec", "host", "sh", "-c", f"umask 77; printf '{options}' > /etc/yoloserve.env")
        wait_for(podman, "host", lambda: podman.succeeds("exec", "host", "systemctl", "show"))
        podman("exec", "host", "systemctl", "enable", "--now", "yoloserve")
        host = address_of(podman, "host")

        def journal() -> str:
            return podman("exec", "host", "journalctl", "--unit=yoloserve")

        try:
            wait_until(lambda: re.search("is ready|Failed", journal()), START_SECONDS)
            with socket.create_connection((host, 8000), timeout=60) as uploading:
                head = f"POST /detect HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n"
                uploading.sendall(f"{head}Content-Length: {len(SAMPLE)}\r\n\r\n".encode())
                require_detections(client, f"http://{host}:8000")
                stopping = pool.submit(podman, "exec", "host", "systemctl", "stop", "yoloserve")
                wait_until(lambda: "finishing the requests under way" in journal())
                time.sleep(3)  # in which a server that did not wait would have gone
                uploading.sendall(SAMPLE)
                assert uploading.recv(4096).startswith(b"HTTP/1.1 200")
                stopping.result()
        finally:
            print(journal())
        assert podman("exec", "host", "systemctl", "show", "-PResult", "yoloserve") == "success"


def gpu_image(podman: Podman) -> str:
    return podman.build("gpu", GPU_EXTRA="rtx")


def http_client(key: str) -> httpx.Client:
    return httpx.Client(headers={"Authorization": f"Bearer {key}"}, timeout=120, trust_env=False)


def address_of(podman: Podman, name: str) -> str:
    return podman("inspect", "-f", "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", name)


def wait_for(podman: Podman, name: str, condition: Callable[[], Any]) -> Any:
    """The condition's first true result. If the container ends before that, it shows its log."""

    def check() -> Any:
        assert podman("inspect", "-f", "{{.State.Running}}", name) == "true", podman.logs(name)
        time.sleep(1)
        return condition()

    return wait_until(check, START_SECONDS)


def require_detections(client: httpx.Client, url: str) -> None:
    (image,) = client.post(f"{url}/detect", content=SAMPLE).raise_for_status().json()["images"]
    assert {found["label"] for found in image["detections"]} == {"qr", "barcode", "aruco"}
    assert client.get(f"{url}/models", headers={"Authorization": ""}).status_code == 401


CHECKS = {check.__name__: check for check in (doctor, chart, systemd)}


def main() -> None:
    names = sys.argv[1:] or list(CHECKS)
    if not set(names) <= set(CHECKS):
        sys.exit(__doc__)
    with private_podman() as podman:
        for name in names:
            started = time.monotonic()
            CHECKS[name](podman)
            print(f"{name} passed in {time.monotonic() - started:.0f} s", flush=True)


if __name__ == "__main__":
    main()
