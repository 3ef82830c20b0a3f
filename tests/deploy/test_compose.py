"""`docker compose up cpu`, with Podman as the engine."""

import json
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest

from tests.support.models import blob_picture, encode, write_blob_model
from tests.support.server import post_head, wait_until

from .podman import private_network, private_podman
from .support import ROOT, running, tool

pytestmark = pytest.mark.slow

NAME = "yoloserve-cpu-1"
SAMPLE = (ROOT / "service/web/sample.jpg").read_bytes()


@contextmanager
def composed(tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("compose"), tool("docker-compose")
    shutil.copy(ROOT / "compose.yaml", folder)
    (folder / "models").mkdir()
    write_blob_model(folder / "models")
    (folder / ".env").write_text("YOLOSERVE_MODEL=codes,/models\n")  # the default is a download
    engine = folder / "engine"
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "DOCKER_HOST": f"unix://{engine}"}

    def compose(*arguments):
        subprocess.run([program, *arguments], cwd=folder, env=env, check=True, timeout=300)

    def state():
        return json.loads(podman("inspect", NAME))[0]["State"]

    with private_podman(most_files=4096) as podman:
        podman.build("cpu")
        service = [*podman.command, "system", "service", "--time=0", env["DOCKER_HOST"]]
        with (
            private_network(podman),
            running(*service, env=podman.env),
            httpx.Client(base_url="http://127.0.0.1:8000", timeout=60, trust_env=False) as client,
        ):
            wait_until(engine.exists)
            compose("up", "--detach", "--no-build", "--pull", "never", "cpu")
            try:
                wait_until(lambda: "is ready" in podman.logs(NAME) or not state()["Running"], 300)
            finally:
                print(podman.logs(NAME))
            yield SimpleNamespace(podman=podman, compose=compose, state=state, client=client)


@pytest.fixture
def site(reuse, tmp_path_factory):
    return reuse(composed, tmp_path_factory)


def labels(reply):
    return {found["label"] for found in reply.raise_for_status().json()["images"][0]["detections"]}


def test_the_health_check_passes(site):
    site.podman("healthcheck", "run", NAME)  # Podman leaves the timing to systemd
    assert site.state()["Health"]["Status"] == "healthy"


def test_it_makes_do_with_the_hosts_low_limit_on_open_files(site):
    assert "the proxy takes only 1920 connections" in site.podman.logs(NAME)


def test_it_finds_the_codes_in_the_sample(site):
    assert labels(site.client.post("/detect", content=SAMPLE)) == {"qr", "barcode", "aruco"}


def test_it_reads_the_mounted_models_and_can_write_its_cache(site):
    picture = encode(blob_picture((1, 2, 1)))
    assert labels(site.client.post("/detect?model=blobs", content=picture)) == {"green"}
    assert site.podman("exec", NAME, "sh", "-c", "touch /cache/file && id -u") == "10001"


def test_its_store_is_in_a_volume(site):
    assert site.client.get("/cameras").json()["store"]["state"] == "ok"
    site.podman("exec", NAME, "sh", "-c", "test -s /data/store.db && grep ' /data ' /proc/mounts")


def test_the_port_is_closed_on_the_hosts_other_addresses(site):
    subprocess.run(["ip", "address", "add", "192.0.2.1/32", "dev", "lo"], check=True)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("192.0.2.1", 8000), timeout=10)


@pytest.mark.parametrize(("host", "status"), [("localhost:8000", 200), ("page.example:8000", 403)])
def test_a_page_that_points_its_own_name_at_it_is_refused(site, host, status):
    assert site.client.get("/models", headers={"Host": host}).status_code == status


@pytest.mark.spoils
def test_a_request_under_way_is_answered_before_it_stops(site):
    with (
        ThreadPoolExecutor() as pool,
        socket.create_connection(("127.0.0.1", 8000), timeout=60) as uploading,
    ):
        uploading.sendall(post_head(len(SAMPLE)) + SAMPLE[:10])
        # The one replica has seen the upload by the time that it answers this.
        assert site.client.post("/detect", content=SAMPLE).is_success
        stopping = pool.submit(site.compose, "stop", "cpu")
        wait_until(lambda: "finishing the requests under way" in site.podman.logs(NAME))
        with pytest.raises(TimeoutError):
            stopping.result(3)
        assert not site.podman.succeeds("healthcheck", "run", NAME)
        uploading.sendall(SAMPLE[10:])
        assert uploading.recv(4096).startswith(b"HTTP/1.1 200")
        stopping.result()
    assert (site.state()["Status"], site.state()["ExitCode"]) == ("exited", 0)
    assert "Traceback" not in site.podman.logs(NAME)
