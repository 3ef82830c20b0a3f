"""Cameras on loopback that film the squares of the `blobs` model."""

import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler

from tests.deploy.support import tool
from tests.support.loopback import http_server
from tests.support.models import CELL, blob_picture, encode, write_blob_model
from tests.support.server import wait_until
from tools.cameras import rtsp
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.service.pipeline.local import LocalPipeline
from yoloserve.service.settings import Settings
from yoloserve.service.video.cameras.camera import Camera
from yoloserve.service.video.cameras.config import configured_cameras
from yoloserve.service.video.cameras.status import Status

PASSWORD, ENCODED = "s3cr@t#50%z", "s3cr%40t%2350%25z"
FPS = 10
LINE = {"door": [96, 0, 96, 128]}  # between the cells of columns 2 and 3


def write_wide_model(folder, name="wide", labels=("red", "green", "blue")):
    """Its boxes are three cells wide, so a square that moves on by a cell keeps its track."""
    cfg = write_blob_model(folder, name, labels)
    cfg.write_text(cfg.read_text().replace(f"anchors={CELL},", f"anchors={3 * CELL},"))
    return cfg


def pipeline_of(cfg, backend="cpu"):
    return closing(
        LocalPipeline(load_model(str(cfg)), choose_backend(backend), Options(max_batch=4))
    )


def config_of(url, max_megapixels=250, **options):
    settings = Settings(cameras={"cam": {"url": url, **options}}, max_megapixels=max_megapixels)
    return configured_cameras(settings)["cam"]


@contextmanager
def watching(url, find_pipeline, **options):
    """A running camera, whose `results` and `alerts` fill up."""
    results, alerts, config = [], [], config_of(url, **options)
    camera = Camera(config, find_pipeline, results.append, Status(), alerts.append)
    camera.results, camera.alerts = results, alerts
    try:
        yield camera
    finally:
        camera.stop()


def wait_for_track(camera, x):
    """Until a confirmed track's centre is at `x`."""

    def is_there():
        found = camera.results[-1].detections if camera.results else []
        return any(one.track_id and abs(one.box.x1 + one.box.x2 - 2 * x) < 2 for one in found)

    wait_until(is_there)


def clip(*columns, scale=1, codec="h264", keyframe_every=5):
    """A red square that stands in each of the columns for half a second."""
    pictures = [blob_picture((0, c, 1), scale=scale) for c in columns for _ in range(FPS // 2)]
    return rtsp.encode(pictures, FPS, keyframe_every, codec, crf=10)


def rtsp_server():
    tool("mediamtx")
    return rtsp.rtsp_server(PASSWORD)


@contextmanager
def mjpeg_camera(picture=None, fps=FPS, port=0):
    """Set the server's `picture` to change what it films. With none, it never answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if server.picture is None:
                stopping.wait()
                return
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            server.viewers.add(self)
            with suppress(ConnectionError):
                while not stopping.wait(1 / fps) and self in server.viewers:
                    server.sent += 1
                    jpeg = encode(server.picture, ".jpg")
                    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                    self.wfile.write(head % len(jpeg) + jpeg + b"\r\n")
            server.viewers.discard(self)

        def log_message(self, *_):
            pass

    stopping = threading.Event()
    with http_server(Handler, port, picture=picture, viewers=set(), sent=0) as server:
        server.url, server.hang_up = f"http://{server.host}/video", server.viewers.clear
        try:
            yield server
        finally:
            stopping.set()
