"""A server that is set up by variables alone, with a stored cameras file of format 1."""

import json
from itertools import islice

import cv2
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.promises.support import FRAME, NUMBER, PICTURE, STORED, assert_holds
from tests.service.video.cameras.support import mjpeg_camera, write_wide_model
from tests.support.models import blob_picture, encode, png_header
from tests.support.server import Server, wait_until
from yoloserve.service.ray.local import reserve_ports

pytestmark = pytest.mark.slow

KEY, PAGE = "a key, with a comma", "https://app.example"
# The file's `classes` and `class_confidence` leave only the red square.
LEFT, RIGHT = (blob_picture((0, column, 1), (1, 0, 3), (2, 5, 3)) for column in (2, 3))
SERIES = {
    "yoloserve_camera_live": {"camera"},
    "yoloserve_camera_frames_total": {"camera"},
    "yoloserve_camera_dropped_total": {"camera"},
    "yoloserve_camera_delay_seconds_bucket": {"camera", "le"},
    "yoloserve_camera_crossings_total": {"camera", "line", "direction"},
    "yoloserve_camera_inside": {"camera", "zone"},
    "yoloserve_model_error": {"model"},
}


@pytest.fixture(scope="module")
def site(isolated, blobs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with mjpeg_camera(LEFT) as camera:
        text = (STORED / "cameras1.yaml").read_text().replace("CLOSED_PORT", reserve_ports(1)[0])
        (folder / "cameras.yaml").write_text(text.replace("CAMERA_PORT", str(camera.server_port)))
        variables = {
            "MODEL": f"{blobs}, {write_wide_model(folder)}",
            "BACKEND": "cpu",
            "HOST": "127.0.0.1",
            "CAMERAS": folder / "cameras.yaml",
            "CAMERA": f"door={camera.url}",
            "CORS_ORIGIN": f"http://localhost:3000,{PAGE}",
            "WATCH": 1,
            "JSON_LOGS": 1,
            "MAX_REQUEST_MIB": 0.5,
            "MAX_IMAGES": 1,
            "MAX_MEGAPIXELS": 0.5,
            "DEEPSTACK_MAX_DETECTIONS": 2,
        }
        env = {f"YOLOSERVE_{name}": str(value) for name, value in variables.items()}
        with Server(key=KEY, env=env) as server:
            server.camera = camera
            server.client.headers["Authorization"] = f"Bearer {KEY}"
            states = ["live", "live", "down"]
            wait_until(lambda: [one["state"] for one in cameras(server).values()] == states)
            yield server


def cameras(site):
    return {one["name"]: one for one in site.client.get("/cameras").json().get("cameras", [])}


def test_the_list(site):
    found = cameras(site)
    released = {"fps": NUMBER, "frames": int, "dropped": int, "counts": dict, "lines": dict}
    assert_holds(list(found.values()), [released])
    assert_holds(found["door"], {"model": "wide", "error": None, "width": 192, "height": 128})
    assert found["door"]["lines"] == {"entrance": [96, 0, 96, 128]}
    assert found["door"]["zones"] == {"porch": [96, 0, 192, 0, 192, 128, 96, 128]}
    assert_holds(found, {"yard": {"model": "blobs"}, "gate.2": {"error": str}})


def test_a_crossing_is_in_the_events_and_the_series(site):
    with site.client.stream("GET", "/cameras/door/events") as reply:
        assert reply.headers["content-type"].startswith("text/event-stream")
        lines = (line for line in reply.iter_lines() if line.startswith("data:"))
        for frame in (json.loads(line[5:]) for line in islice(lines, 600)):
            assert_holds(frame, FRAME)
            (found,) = frame["detections"]
            if found["track_id"]:
                site.camera.picture = RIGHT
            if frame["events"]:
                break
    counts = {"entrance": {"in": 0, "out": 1}, "porch": {"inside": 1}}
    event = {"kind": str, "name": str, "direction": str, "track_id": int, "label": "red"}
    assert_holds(frame, {"counts": counts, "events": [event]})
    assert frame["time"] > 1e9  # Unix time

    def scrape():
        families = text_string_to_metric_families(site.client.get("/metrics").text)
        labels = {sample.name: set(sample.labels) for one in families for sample in one.samples}
        return labels if labels.keys() >= SERIES.keys() else None

    labels = wait_until(scrape, 60)
    assert [name for name in SERIES if not labels[name] >= SERIES[name]] == []


def test_the_preview(site):
    def picture(**query):
        reply = site.client.get("/cameras/door/preview", params=query)
        assert reply.headers["content-type"] == "image/jpeg"
        return cv2.imdecode(np.frombuffer(reply.content, np.uint8), cv2.IMREAD_COLOR)

    wait_until(lambda: site.client.get("/cameras/door/preview").is_success)
    assert picture(width=96).shape == (64, 96, 3)
    assert (picture(boxes="false") != picture()).any()
    assert site.client.get("/cameras/gate.2/preview").status_code == 503


@pytest.mark.parametrize("path", ["/cameras", "/cameras/door/events", "/cameras/door/preview"])
def test_the_routes_need_the_key(site, path):
    assert site.client.get(path, headers={"Authorization": "Bearer a key"}).status_code == 401


def test_the_limits_are_those_of_the_variables(site):
    assert site.detect(PICTURE).status_code == 200
    assert site.detect(png_header(1000, 1000)).status_code == 413
    assert site.client.post("/detect", files=[("a", ("a.png", PICTURE))] * 2).status_code == 413
    reply = site.client.post("/v1/vision/detection", files={"image": encode(LEFT)})
    assert reply.json()["count"] == 2
    assert site.detect(PICTURE + bytes(1 << 19)).status_code == 413


def test_a_page_of_an_allowed_origin_may_read_replies(site):
    headers = site.client.get("/models", headers={"Origin": PAGE}).headers
    assert headers["Access-Control-Allow-Origin"] == PAGE
    exposed = {name.strip() for name in headers["Access-Control-Expose-Headers"].split(",")}
    released = {"Retry-After", "Server-Timing", "WWW-Authenticate", "X-Request-ID", "X-Warnings"}
    assert exposed >= released


def test_a_request_has_a_line_of_json_in_the_log(site):
    site.client.post("/detect", content=PICTURE, headers={"X-Request-ID": "a-promise"})
    lines = wait_until(lambda: [line for line in site.log.splitlines() if "a-promise" in line], 60)
    assert_holds(
        json.loads(lines[0]), {"request_id": "a-promise", "route": "/detect", "status": 200}
    )
