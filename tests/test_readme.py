"""The README's commands and the manual's example, as a new user would run them."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.models import blob_picture, encode, write_blob_model
from tests.support.server import wait_until
from yoloserve.service.ray.local import reserve_ports

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def test_the_first_two_commands_with_no_model_and_no_downloads(tmp_path):
    """It installs into a new environment, so it needs a package index."""
    clone, log, (port,) = tmp_path / "clone", tmp_path / "log", reserve_ports(1)
    shutil.copytree(ROOT, clone, ignore=shutil.ignore_patterns(".*", "*.egg-info", "__editable__*"))
    shutil.rmtree(clone / "build", ignore_errors=True)
    serve, post, *_ = blocks("README.md", "sh")
    install, _, start = serve.rpartition(" && ")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "YOLOSERVE_PORT": port}
    environment |= {"YOLOSERVE_CACHE_DIR": str(tmp_path / "empty"), "PYTHONPATH": ""}
    environment["PIP_COMPILE"] = "0"  # the server imports few of the modules that pip would compile
    shell = {"shell": True, "cwd": clone, "env": environment}
    subprocess.run(install, **shell, check=True, timeout=900)
    for folder in ("plugins", "engines"):  # what runs is the installed copy
        shutil.rmtree(clone / folder)

    with log.open("w") as file:
        server = psutil.Popen(f"exec {start}", **shell, stdout=file, stderr=file, process_group=0)
    try:
        wait_until(lambda: "/detect" in log.read_text() or server.poll() is not None, 300)
        assert "built-in model codes" in log.read_text()
        reply = json.loads(subprocess.check_output(post.replace("8000", port), **shell))
        labels = {found["label"] for found in reply["images"][0]["detections"]}
        assert (reply["model"], labels) == ("codes", {"qr", "barcode", "aruco"})
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
            assert "COCO" in client.get("/models").json()["notice"]
            assert client.get("/").status_code == 200
        processes = server.children(recursive=True)
    finally:
        os.killpg(server.pid, signal.SIGINT)  # as Ctrl-C does
    assert server.wait(60) == 0
    assert not any(process.is_running() for process in processes)
    assert not re.search("Traceback|yoloserve-haproxy", log.read_text())
    shutil.rmtree(clone)


def test_the_five_lines_that_replace_opencv(tmp_path):
    write_blob_model(tmp_path, "yours")
    (tmp_path / "photo.jpg").write_bytes(encode(blob_picture((1, 2, 1))))
    (example,) = blocks("docs/moving.md", "python")
    output = subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path, text=True)
    label, *numbers = output.split()
    assert (label, [round(float(number)) for number in numbers]) == ("green", [1, 64, 32, 96, 64])


def test_links_between_pages_lead_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
