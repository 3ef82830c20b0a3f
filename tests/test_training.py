"""The commands of docs/training.md, on a training folder and a server with two replicas."""

import hashlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support.models import BLOBS, blob_picture, encode, write_blob_model
from tests.support.server import COMMAND, Server, titled, wait_until

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[1] / "docs/training.md").read_text()
DETECT, COMPARE, SERVE, ASK, REPLACE = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
PHOTO = encode(blob_picture((0, 1, 1)))


@pytest.fixture(scope="module")
def darknet(tmp_path_factory):
    """Its last checkpoint takes red for green."""
    root = tmp_path_factory.mktemp("darknet")
    best = write_blob_model(tmp_path_factory.mktemp("made")).with_suffix(".weights").read_bytes()
    files = {
        "backup/my_net_best.weights": best,
        "backup/my_net_last.weights": best[:-36] + best[-24:-12] + best[-36:-24] + best[-12:],
        "cfg/my_net.cfg": BLOBS.encode(),
        "data/obj.data": b"classes=3\nvalid=data/test.txt\nnames=data/obj.names\nbackup=backup/\n",
        "data/obj.names": b"red\ngreen\nblue\n",
        "data/test.txt": b"data/obj/a.png\n",
        "data/obj/a.png": PHOTO,
        "data/obj/a.txt": f"0 0.25 0.375 {1 / 6} 0.25\n".encode(),
        "photo.jpg": PHOTO,
    }
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def shell(commands, folder):
    script = f'yoloserve() {{ {shlex.join(COMMAND)} "$@"; }}\n{commands}'
    done = subprocess.run(["sh", "-ec", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@contextmanager
def serving(darknet):
    copy, serve = SERVE.splitlines()
    shell(copy, darknet)
    with ExitStack() as stack:
        with chdir(darknet):
            options = (*serve.split()[2:], "--replicas", 2, "--backend", "cpu")
            own_cache = {"YOLOSERVE_CACHE_DIR": str(darknet / "live/cache")}
            server = stack.enter_context(Server(*options, env=own_cache))
        yield server
    shutil.rmtree(darknet / "live")


@pytest.fixture
def watching(reuse, darknet):
    return reuse(serving, darknet)


def label(server):
    return server.detect(PHOTO).raise_for_status().json()["images"][0]["detections"][0]["label"]


def served(server):
    (model,) = server.client.get("/models").json()["models"]
    return model


def test_try_and_compare(darknet):
    done = shell(DETECT, darknet)
    assert ("red" in done.stdout, "data/obj.names" in done.stderr) == (True, True)
    table = shell(COMPARE, darknet).stdout
    assert re.search(r"all +my_net_best +1 +1\.0", table)
    assert re.search(r"all +my_net_last +1 +0\.0", table)


def test_serve_and_replace_under_load(darknet, watching):
    ask = ASK.replace("8000", str(watching.port)).replace("curl", "curl -w '\\n'")
    detected, listed, summed = shell(ask, darknet).stdout.splitlines()
    assert json.loads(detected)["images"][0]["detections"][0]["label"] == "red"
    assert json.loads(listed)["models"][0]["sha256"] == summed.split()[0]
    stop = threading.Event()

    def client(_):
        labels = {label(watching)}
        while not stop.wait(0.05):
            labels.add(label(watching))
        return labels

    with ThreadPoolExecutor(3) as pool:
        clients = pool.map(client, range(3))
        try:
            shell(REPLACE, darknet)
            wait_until(lambda: "every replica serves" in watching.log)
            wait_until(lambda: {label(watching) for _ in range(10)} == {"green"})
        finally:
            stop.set()
    assert set().union(*clients) <= {"red", "green"}
    last = (darknet / "backup/my_net_last.weights").read_bytes()
    assert served(watching)["sha256"] == hashlib.sha256(last).hexdigest()


@pytest.mark.spoils
def test_a_half_written_file_is_reported_and_restarts_do_not_load_it(darknet, watching):
    before = served(watching)["sha256"]
    last = hashlib.sha256((darknet / "backup/my_net_last.weights").read_bytes()).hexdigest()
    expected = "green" if before == last else "red"
    os.truncate(darknet / "live/my_net.weights", 100)
    wait_until(lambda: "has 100 bytes" in (served(watching)["error"] or ""))
    wait_until(lambda: re.search("goes on serving: .* has 100 bytes", watching.log))
    series = 'yoloserve_model_error{model="my_net"} 1.0'
    wait_until(lambda: series in watching.client.get("/metrics").text)

    # With the server's own two copies hidden too, no replica can start.
    (hub,) = titled("ray::Hub", watching.processes())
    (hubs_copy,) = Path(hub.environ()["HOME"]).glob(f"session_latest/yoloserve/*/*/{before}")
    (copy,) = Path(hub.environ()["YOLOSERVE_CACHE_DIR"]).glob(f"served/*/{before}.file")
    for process in (hub, *watching.replicas()):
        process.send_signal(signal.SIGKILL)
    hubs_copy.unlink()
    copy.rename(darknet / "hidden")

    def detail():
        try:
            return watching.client.get("/readyz").json().get("detail", "")
        except httpx.TransportError:
            return ""

    wait_until(lambda: "no replica can start" in detail(), 300)
    wait_until(lambda: re.search("a replica cannot start: .*has 100 bytes", watching.log))
    reply = watching.detect(PHOTO)
    assert (reply.status_code, "/" in reply.json()["detail"]) == (503, False)
    (darknet / "hidden").rename(copy)
    wait_until(lambda: watching.client.get("/readyz").is_success, 300)
    assert (label(watching), served(watching)["sha256"]) == (expected, before)
