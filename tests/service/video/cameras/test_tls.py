"""A camera's certificate, with a real RTSP server and a web server."""

import shutil

import pytest

from tests.deploy.support import tool
from tests.service.video.clips import frames_of
from tests.service.video.secure import LOGIN, certificate, web_server
from tests.support.models import blob_picture, encode
from tests.support.server import wait_until
from tools.cameras.rtsp import USER, Publisher, rtsp_server
from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.settings import Settings
from yoloserve.service.video.cameras.config import configured_cameras, with_cameras_read
from yoloserve.service.video.sources import open_source
from yoloserve.service.video.tls import SYSTEM, Trust, read_trust

from .support import ENCODED, PASSWORD, clip


def test_rtsps_is_live_only_once_its_certificate_is_trusted(watch, tmp_path):
    tool("mediamtx")
    own, port = certificate(tmp_path, "IP Camera", host=None), int(reserve_ports(1)[0])
    url = f"rtsps://{USER}:{ENCODED}@127.0.0.1:{port}/locked/door"
    with (
        rtsp_server(PASSWORD, tls=(port, own)) as host,
        Publisher(f"rtsp://{host}/locked/door", clip(2)),
    ):
        refused = watch(url)
        trusted = [watch(url, tls_verify=str(own)), watch(url, tls_verify="False")]
        wait_until(lambda: all(camera.status.state == "live" for camera in trusted))
        wait_until(lambda: refused.status.state == "down")
        video = open_source(url, tls_verify=own)
        assert next(frames_of(video)).decoded.width == 192
        video.close()
    assert "not trusted" in refused.status.error
    assert "tls_verify" in refused.status.error
    assert refused.status.frames == 0


@pytest.mark.parametrize("way", ["rtsps", "https", "redirect"])
def test_an_untrusted_camera_gets_no_request(watch, tmp_path, way):
    own = certificate(tmp_path, "camera")
    with (
        web_server({"locked/video": encode(blob_picture(), ".jpg") * 20}, own) as stranger,
        web_server({"moved": f"{stranger.url}/locked/video"}) as first,
    ):
        url = f"{way}://{LOGIN}@{stranger.host}/locked/video"
        camera = watch(url := f"{first.url}/moved" if way == "redirect" else url)
        assert "tls_verify" in wait_until(lambda: camera.status.error)
        assert stranger.requests == []
        if way != "rtsps":
            trusting = watch(url, tls_verify=str(own))
            wait_until(lambda: trusting.results)


def test_replicas_get_the_certificates_without_their_files(tmp_path):
    (folder := tmp_path / "settings").mkdir()
    door, others = certificate(folder, "door"), certificate(folder, "others")
    expected = [read_trust(door, ""), Trust(checks=False), SYSTEM, read_trust(others, "")]
    (folder / "cameras.yaml").write_text(
        "cameras:\n"
        "  a: {url: 'rtsps://127.0.0.1/', TLS-Verify: door.pem}\n"
        "  b: {url: 'rtsps://127.0.0.1/', tls_verify: no}\n"
        "  c: {url: 'rtsps://127.0.0.1/', tls_verify: true}\n"
    )
    given = {"camera": ["d=rtsps://127.0.0.1/"], "camera_tls_verify": str(others)}
    settings = with_cameras_read(Settings.given(cameras=folder / "cameras.yaml", **given))
    shutil.rmtree(folder)
    cameras = configured_cameras(Settings.given(**settings.for_replicas()))
    assert [camera.trust for camera in cameras.values()] == expected
