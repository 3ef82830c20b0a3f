"""The manual's recipe for one host: the systemd unit's command, behind nginx with TLS."""

import json
import shlex
import ssl
import subprocess
import sys
from configparser import ConfigParser
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.service.video.cameras.support import mjpeg_camera
from tests.service.video.clips import sliding, write_clip
from tests.support.models import blob_picture, encode
from tests.support.server import Server, answers, wait_until
from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.settings import Settings

from .support import ROOT, running, tool

pytestmark = pytest.mark.slow

NAME = "yolo.example.com"
UNIT = ROOT / "deploy/systemd/yoloserve.service"
PICTURE = encode(blob_picture((1, 2, 1)))


def unit_here():
    """The unit's text, with this environment in place of the one in /opt."""
    return UNIT.read_text().replace("/opt/yoloserve/bin", str(Path(sys.executable).parent))


@contextmanager
def behind_nginx(server, folder):
    """Yields a client that checks the certificate, and calls the server by its public name."""
    (port,), certificate = reserve_ports(1), folder / "fullchain.pem"
    command = [tool("openssl"), "req", "-x509", "-newkey=rsa:2048", "-nodes", f"-subj=/CN={NAME}"]
    command += ["-addext=subjectAltName=IP:127.0.0.1", "-keyout", folder / "privkey.pem"]
    subprocess.run([*command, "-out", certificate], check=True, capture_output=True)
    recipe = (ROOT / "deploy/nginx/yoloserve.conf").read_text()
    for written, here in {
        "listen 443": f"listen 127.0.0.1:{port}",
        "127.0.0.1:8000": f"127.0.0.1:{server.port}",
        "/etc/ssl/yoloserve": folder,
        "/var/log/nginx": folder,
    }.items():
        recipe = recipe.replace(written, str(here))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    main = f"daemon off; master_process off; user root; pid {folder}/pid; events {{}}"
    (folder / "nginx.conf").write_text(f"{main} http {{ {paths}\n{recipe}}}")
    with (
        running(tool("nginx"), "-e", "stderr", "-c", folder / "nginx.conf") as nginx,
        httpx.Client(
            base_url=f"https://127.0.0.1:{port}",
            headers={"Host": NAME},
            verify=ssl.create_default_context(cafile=certificate),
            timeout=60,
            trust_env=False,
        ) as client,
    ):
        wait_until(lambda: answers(client, "/readyz") or nginx.poll() is not None)
        assert nginx.poll() is None, "nginx did not start"
        yield client


@pytest.fixture(scope="module")
def client(isolated, blobs, tmp_path_factory):
    """Its server has no key, and a camera that never sends a picture."""
    tool("nginx")
    unit = ConfigParser(strict=False)  # systemd lets a key repeat
    unit.read_string(unit_here())
    program, *arguments = shlex.split(unit["Service"]["ExecStart"])
    assert arguments == ["serve"]  # which is what Server adds
    with mjpeg_camera() as camera:
        env = {
            "YOLOSERVE_MODEL": str(blobs),
            "YOLOSERVE_CAMERA": f"door={camera.url}",
            "YOLOSERVE_ALLOWED_HOST": NAME,
        }
        with (
            Server(command=[program], env=env) as server,
            behind_nginx(server, tmp_path_factory.mktemp("nginx")) as client,
        ):
            yield client


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    (tmp_path / UNIT.name).write_text(unit_here())
    command = [tool("systemd-analyze"), "verify", tmp_path / UNIT.name]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")  # it only warns of an unknown key


def test_a_picture_over_nginxs_usual_limit_is_answered(client):
    large = encode(blob_picture((1, 2, 1), scale=6), ".bmp")
    assert len(large) > 2 << 20
    (image,) = client.post("/detect", content=large).raise_for_status().json()["images"]
    assert [found["label"] for found in image["detections"]] == ["green"]


@pytest.mark.parametrize(("excess", "status"), [(0, 415), (1, 413)])
def test_nginx_has_the_servers_limit_and_refuses_in_json(client, excess, status):
    size = int(Settings().max_request_mib * 2**20) + excess
    reply = client.post("/detect", content=bytes(size))
    assert (reply.status_code, list(reply.json())) == (status, ["detail"])


def test_a_refusal_that_comes_before_the_end_of_the_upload_arrives(client):
    replies = [client.post("/detect?iou=7", content=bytes(20 << 20)) for _ in range(5)]
    assert [reply.status_code for reply in replies] == [422] * 5


def test_the_server_sees_the_name_that_it_was_called_by(client):
    reply = client.get("/models", headers={"Host": "page.example"})
    assert reply.status_code == 403
    assert "page.example" in reply.json()["detail"]


def test_a_redirect_stays_on_https(client):
    assert client.get("/docs/").headers["location"] == f"https://{NAME}/docs"


def test_a_stream_is_not_held_back(client):
    """These few bytes are all that there is to send, so they would never fill a buffer."""
    with client.stream("GET", "/cameras/door/events") as reply:
        assert next(reply.iter_lines()) == "retry: 1000"


def test_a_videos_frames_all_arrive(client, tmp_path):
    video = write_clip(tmp_path / "clip.mp4", sliding(30)).read_bytes()
    with client.stream("POST", "/track", content=video) as reply:
        assert [json.loads(line)["frame"] for line in reply.iter_lines()] == list(range(1, 31))


def test_a_key_passes_through_and_stays_out_of_the_log(keyed_server, tmp_path):
    key, log = keyed_server.key, tmp_path / "yoloserve.log"
    with behind_nginx(keyed_server, tmp_path) as client:
        assert client.post("/detect", content=PICTURE).status_code == 401
        headers = {"Authorization": f"Bearer {key}"}
        assert client.post("/detect", content=PICTURE, headers=headers).status_code == 200
        client.post("/v1/vision/detection", params={"api_key": key}, files={"image": PICTURE})
        wait_until(lambda: '"POST /v1/vision/detection" 200' in log.read_text(), 10)
        refused = client.post("/detect", params={"api_key": key}, content=bytes(129 << 20))
        assert refused.status_code == 413
    assert key.split()[0] not in log.read_text() + (tmp_path / "yoloserve-errors.log").read_text()
