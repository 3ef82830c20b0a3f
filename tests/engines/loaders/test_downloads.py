"""Known names, against a mirror on loopback."""

import json
import os
import re
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pooch
import pytest

from tests.support.loopback import http_server
from tests.support.server import run
from yoloserve.engines.errors import DownloadError
from yoloserve.engines.loaders import downloads


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Its folder, and the paths that it has been asked for."""
    asked, folder = [], tmp_path / "mirror"
    folder.mkdir()

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with http_server(partial(Handler, directory=folder)) as server:
        monkeypatch.setenv("YOLOSERVE_MIRROR", f"http://{server.host}")
        monkeypatch.setenv("YOLOSERVE_CACHE_DIR", str(tmp_path / "cache"))
        yield folder, asked


def test_the_default_model_downloads_once_and_heals(shared, mirror):
    folder, asked = mirror
    shutil.copytree(shared / "data/models", folder, dirs_exist_ok=True)
    done = run("detect", "--json", "--backend", "cpu", shared / "data/photos/dog.jpg")
    reply = json.loads(done.stdout)
    assert (reply["model"], reply["images"][0]["detections"][0]["label"]) == ("yolov4-tiny", "dog")
    assert "100%" in done.stderr
    weights = downloads.fetch("yolov4-tiny").with_suffix(".weights")
    assert len(asked) == 3
    weights.write_bytes(b"damaged")
    downloads.fetch("yolov4-tiny")
    assert (asked[3:], weights.stat().st_size) == (["/yolov4-tiny.weights"], 24_251_276)


def test_other_users_can_read_a_download_if_the_umask_lets_them(mirror, monkeypatch):
    (mirror[0] / "a.cfg").write_text("[net]")
    remote = downloads.Remote("/a.cfg", f"sha256:{pooch.file_hash(mirror[0] / 'a.cfg')}")
    monkeypatch.setitem(downloads.KNOWN, "a", (remote, remote))
    monkeypatch.setattr(downloads, "NAMES", remote)
    before = os.umask(0o022)
    try:
        assert downloads.fetch("a").stat().st_mode & 0o777 == 0o644
    finally:
        os.umask(before)


def test_a_wrong_checksum_or_a_missing_file_leaves_nothing(mirror, tmp_path):
    with pytest.raises(DownloadError, match="HTTP 404"):
        downloads.fetch("yolov4")
    (mirror[0] / "yolov4.cfg").write_text("<html>Sign in to the network</html>")
    with pytest.raises(DownloadError, match="checksum"):
        downloads.fetch("yolov4")
    assert {path.suffix for path in (tmp_path / "cache/models").iterdir()} <= {".lock"}


def test_a_failure_names_every_file_that_is_still_missing(shared, mirror):
    def named():
        with pytest.raises(DownloadError) as caught:
            downloads.fetch("yolov4-tiny")
        return re.findall(r"http://\S+/(\S+)", str(caught.value))

    assert named() == ["yolov4-tiny.cfg", "yolov4-tiny.weights", "coco.names"]
    shutil.copy(shared / "data/models/yolov4-tiny.cfg", mirror[0])
    assert named() == ["yolov4-tiny.weights", "coco.names"]


@pytest.mark.parametrize("name", downloads.KNOWN)
def test_the_checksums_are_those_of_darknets_cfgs(shared, name):
    digest = pooch.file_hash(shared / f"data/cfg/{name}.cfg")
    assert downloads.KNOWN[name][0].checksum == f"sha256:{digest}"
