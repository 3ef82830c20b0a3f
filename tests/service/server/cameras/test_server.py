"""One real server of two replicas, with a key."""

import json
import signal
import socket
import time
from contextlib import ExitStack, contextmanager
from itertools import islice
from types import SimpleNamespace

import cv2
import httpx
import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.dashboard import check_queries
from tests.service.video.cameras.support import (
    ENCODED,
    PASSWORD,
    clip,
    mjpeg_camera,
    rtsp_server,
    write_wide_model,
)
from tests.service.video.clips import sliding, write_clip
from tests.support.models import blob_picture, encode
from tests.support.server import Server, titled, wait_until
from tools.cameras.rtsp import USER, Publisher
from yoloserve.service.ray.local import reserve_ports

from .admin import ADMIN, Admin, bearer

pytestmark = pytest.mark.slow

KEY = "a key"
LEFT, RIGHT = blob_picture((0, 2, 1)), blob_picture((0, 3, 1))
FILE = """
cameras:
  gate:
    lines: {{door: [192, 0, 192, 256]}}
    size: 384x256
  hall:
    url: {hall}
    lines: {{door: [96, 0, 96, 128]}}
  yard:
    url: rtsp://{user}:{password}@{host}/locked/yard
    zones: {{lawn: [0, 0, 192, 0, 192, 128, 0, 128]}}
  broken: rtsp://{user}:{password}@127.0.0.1:{closed}/
  mute: rtsp://{user}:{password}@127.0.0.1:{mute}/
"""


@contextmanager
def serving(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with ExitStack() as stack:
        host = stack.enter_context(rtsp_server())
        stack.enter_context(Publisher(f"rtsp://{host}/locked/yard", clip(2)))
        sources = {name: stack.enter_context(mjpeg_camera(LEFT)) for name in ("gate", "hall")}
        values = {"host": host, "user": USER, "password": PASSWORD, "closed": reserve_ports(1)[0]}
        values["mute"] = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[
            1
        ]
        (folder / "cameras.yaml").write_text(FILE.format(hall=sources["hall"].url, **values))
        options = ["--cameras", folder / "cameras.yaml", "--camera", f"gate={sources['gate'].url}"]
        model = write_wide_model(folder)
        options += ["--model", model, "--watch", "--replicas", 2, "--admin-key", ADMIN]
        server = stack.enter_context(Server(*options, key=KEY, env={"PASSWORD": PASSWORD}))
        server.client.headers["Authorization"] = f"Bearer {KEY}"
        text = (folder / "cameras.yaml").read_text()
        (folder / "cameras.yaml").unlink()  # a replica that starts later must not need it
        shop = SimpleNamespace(server=server, client=server.client, sources=sources, model=model)
        shop.host, shop.file, shop.text = host, folder / "cameras.yaml", text
        wait_until(lambda: is_steady(shop))
        wait_until(lambda: cameras(shop)["yard"]["counts"] == {"lawn": {"inside": 1}})
        wait_until(lambda: cameras(shop)["gate"]["frames"] > 1)  # one has no rate
        shop.first_listing = cameras(shop)
        yield shop


@pytest.fixture
def shop(reuse, tmp_path_factory):
    running = reuse(serving, tmp_path_factory)
    wait_until(lambda: is_steady(running))
    return running


def red(shop):
    """The squares' label, which one test changes."""
    return shop.model.with_suffix(".names").read_text().split()[0]


def cameras(shop):
    reply = shop.client.get("/cameras")
    return {one["name"]: one for one in reply.json()["cameras"]} if reply.is_success else {}


def is_steady(shop):
    states = [one["state"] for one in cameras(shop).values()]
    is_read_once = all(len(source.viewers) == 1 for source in shop.sources.values())
    return is_read_once and states[:4] == ["live", "live", "live", "down"]


@contextmanager
def events(shop, name):
    with shop.client.stream("GET", f"/cameras/{name}/events") as reply:
        assert reply.headers["content-type"].startswith("text/event-stream")
        yield (json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:"))


def cross(shop, name):
    """Move the square to the line's other side, check that this is counted once, and return the
    event."""
    picture, direction = (RIGHT, "out") if shop.sources[name].picture is LEFT else (LEFT, "in")
    counts = cameras(shop)[name]["counts"]
    counts["door"][direction] += 1
    with events(shop, name) as frames:
        for _, frame in zip(range(600), frames, strict=False):
            if frame["events"]:
                (event,) = frame["events"]
                assert (event["name"], event["direction"]) == ("door", direction)
                assert cameras(shop)[name]["counts"] == frame["counts"] == counts
                return event
            if any(found["track_id"] for found in frame["detections"]):
                shop.sources[name].picture = picture
    pytest.fail(f"{name} has not counted the crossing")


def test_the_list_has_each_cameras_state_size_and_regions(shop):
    listed = shop.first_listing
    gate, broken = listed["gate"], listed["broken"]
    assert min(gate.pop("frames"), gate.pop("fps")) > 0 <= gate.pop("dropped")
    assert gate == {
        "name": "gate",
        "state": "live",
        "error": None,
        "warning": None,
        "counts": {"door": {"in": 0, "out": 0}},
        "counts_by_class": {"door": {}},
        "model": "wide",
        "options": {},
        "width": 192,
        "height": 128,
        "lines": {"door": [96, 0, 96, 128]},
        "zones": {},
        "masks": {},
        "privacy_masks": {},
        "counting": {"door": {"anchor": "centre", "classes": []}},
        "settings": {"size": "384x256", "lines": {"door": [192, 0, 192, 256]}},
        "address": None,
    }
    assert (broken["state"], broken["width"], broken["frames"]) == ("down", None, 0)
    assert "Connection refused" in broken["error"]
    assert listed["mute"]["state"] != "live"
    assert shop.client.get("/readyz").status_code == 200
    assert shop.server.detect(encode(LEFT)).json()["images"][0]["detections"]


def test_either_replica_answers_for_every_camera(shop):
    filmed = {name: source.picture for name, source in shop.sources.items()} | {"yard": LEFT}
    for name, scene in filmed.items():
        # The proxy gives each stream to the replica with fewer, so these go to both.
        with events(shop, name) as first, events(shop, name) as second:
            for frame in (next(first), next(second)):
                keys = "frame time width height detections events counts counts_by_class"
                assert " ".join(frame) == keys
                assert [found["label"] for found in frame["detections"]] == [red(shop)]
        for _ in range(4):
            reply = shop.client.get(f"/cameras/{name}/preview?boxes=false")
            picture = cv2.imdecode(np.frombuffer(reply.content, np.uint8), cv2.IMREAD_COLOR)
            assert np.abs(picture.astype(int) - scene).mean() < 3
            assert int(reply.headers["x-frame"]) > 0


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/cameras/absent/events", 404, "no camera 'absent'"),
        ("/cameras/absent/preview", 404, "no camera 'absent'"),
        ("/cameras/broken/preview", 503, "has no picture yet"),
        ("/cameras/gate/preview?width=0", 422, "width"),
    ],
)
def test_a_mistake_is_named(shop, path, status, text):
    reply = shop.client.get(path)
    assert (reply.status_code, text in reply.json()["detail"]) == (status, True)


@pytest.mark.parametrize("path", ["", "/gate/events", "/gate/preview", "/absent/preview"])
def test_the_key_guards_each_route(shop, path):
    assert shop.client.get(f"/cameras{path}", headers={"Authorization": "x"}).status_code == 401


def test_a_crossing_shows_in_the_events_the_list_and_the_metrics(shop):
    for name in shop.sources:
        cross(shop, name)
    series = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(shop.client.get("/metrics").text)
        for sample in family.samples
    }
    assert series["yoloserve_camera_crossings_total", "gate", "out", "door"] == 1
    assert [series["yoloserve_camera_live", name] for name in ("gate", "broken")] == [1, 0]
    frames = series["yoloserve_camera_frames_total", "gate"]
    assert series["yoloserve_camera_delay_seconds_count", "gate"] == frames > 0


@pytest.mark.parametrize("header", ["", "Bearer wrong"])
def test_a_scrape_without_the_key_has_all_but_the_cameras(shop, header):
    def scrape(**headers):
        text = shop.client.get("/metrics", headers=headers).raise_for_status().text
        return text, {family.name for family in text_string_to_metric_families(text)}

    (text, families), (_, all_families) = scrape(Authorization=header), scrape()
    assert "yoloserve_camera_inside" in all_families and "need the API key" in text
    assert families == {name for name in all_families if "camera" not in name}
    assert not [name for name in ("gate", "hall", "yard", "lawn", "door") if name in text]


def test_prometheus_finds_a_number_for_every_query_on_cameras(shop, tmp_path):
    check_queries(shop.server, tmp_path, of_cameras=True)


def test_a_clip_gets_the_same_ids_twice_and_leaves_a_cameras_ids_alone(shop, tmp_path):
    def id_in(frame):
        return frame["detections"][0]["track_id"]

    data = write_clip(tmp_path / "a.mp4", sliding(24)).read_bytes()
    with events(shop, "hall") as frames:
        before = next(frame for frame in frames if id_in(frame))
        first, second = (shop.client.post("/track", content=data).text for _ in range(2))
        latest = cameras(shop)["hall"]
        after = next(one for one in frames if one["frame"] > latest["frames"] + latest["dropped"])
    assert first == second
    assert {id_in(json.loads(line)) for line in first.splitlines()} == {None, 1}
    assert id_in(after) == id_in(before)


def test_a_camera_stays_connected_and_counts_on_when_watch_replaces_the_model(shop):
    cross(shop, "hall")
    counts, viewers = cameras(shop)["hall"]["counts"], shop.sources["hall"].viewers.copy()
    with events(shop, "hall") as frames:
        shop.model.with_suffix(".names").write_text("rouge\nvert\nbleu\n")
        labels = (frame["detections"][0]["label"] for frame in islice(frames, 1200))
        assert "rouge" in labels
    assert cameras(shop)["hall"]["counts"] == counts
    assert cross(shop, "hall")["label"] == "rouge"
    assert shop.sources["hall"].viewers == viewers


def test_rtsp_cameras_are_changed_by_requests_and_by_the_file(shop):
    def inside(frames):
        latest = cameras(shop)["yard"]
        frame = next(one for one in frames if one["frame"] > latest["frames"] + latest["dropped"])
        return [(found["track_id"], found["zones"]["lawn"]) for found in frame["detections"]]

    with httpx.Client(base_url=shop.server.url, headers=bearer(ADMIN), trust_env=False) as client:
        admin, client.timeout = Admin(client), 60
        wait_until(lambda: cameras(shop)["yard"]["counts_by_class"]["lawn"].get(red(shop)))
        yard = admin.cameras()["yard"]
        assert yard["address"] == f"rtsp://***@{shop.host}/***/yard"
        with events(shop, "yard") as frames:
            stay = inside(frames)
            moved = admin.put("yard", yard["settings"] | {"lines": {"path": [9, 0, 9, 128]}})
            assert moved["counts"] == {"path": {"in": 0, "out": 0}, "lawn": {"inside": 1}}
            assert inside(frames) == stay

        admin.put("drive", f"rtsp://{USER}:{PASSWORD}@{shop.host}/locked/yard", 201)
        admin.wait_for("drive", state="live")
        assert abs(float(client.get("/cameras/drive/preview").headers["x-time"]) - time.time()) < 60
        with events(shop, "drive") as frames:
            assert client.delete("/cameras/drive").status_code == 204
            assert len(list(islice(frames, 1200))) < 1200
        assert shop.client.delete("/cameras/yard").status_code == 403
        assert client.put("/cameras/yard", content=bytes(1 << 20) + b" ").status_code == 413

        shop.file.write_text(
            f"{shop.text}  shed: rtsp://{USER}:${{PASSWORD}}@{shop.host}/locked/yard"
        )
        admin.wait_for("shed", state="live")
        shop.file.unlink()
    assert ADMIN not in " ".join(psutil.Process(shop.server.process.pid).cmdline())


def test_the_cameras_outlive_the_hub_and_a_replica(shop):
    settings = {name: one["settings"] for name, one in cameras(shop).items()}
    before, viewers = cameras(shop)["hall"], shop.sources["hall"].viewers.copy()
    victims = [*titled("ray::Hub", shop.server.processes()), shop.server.replicas()[0]]
    for victim in victims:
        victim.kill()
        psutil.wait_procs([victim], timeout=5)
        after = wait_until(lambda: cameras(shop))["hall"]
        assert (after["state"], after["counts"]) == ("live", before["counts"])
        assert shop.client.get("/metrics").status_code in (200, 503)
    assert {
        name: one["settings"] for name, one in wait_until(lambda: cameras(shop)).items()
    } == settings
    assert shop.sources["hall"].viewers == viewers
    wait_until(lambda: "yoloserve_replicas 2.0" in shop.client.get("/metrics").text, 300)


def test_a_new_host_takes_over_with_the_counts_and_the_ids(shop):
    before = cameras(shop)["gate"]["counts"]
    wait_until(lambda: cameras(shop)["yard"]["counts"].get("lawn") == {"inside": 1})
    with events(shop, "yard") as frames:
        inside = next(frames)["detections"][0]["track_id"]
        (host,) = titled("ray::CameraHost", shop.server.processes())
        host.kill()
        seen = (event for frame in islice(frames, 1200) for event in frame["events"])
        left, entered = islice(seen, 2)
    assert (left["kind"], left["track_id"], entered["kind"]) == ("exit", inside, "enter")
    assert entered["track_id"] > inside
    wait_until(lambda: is_steady(shop))
    assert cameras(shop)["gate"]["counts"] == before


@pytest.mark.spoils
def test_sigterm_ends_the_streams_and_the_server_and_no_password_has_shown(shop):
    server = shop.server
    texts = [shop.client.get(path).text for path in ("/cameras", "/metrics", "/models")]
    head = f"GET /cameras/hall/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as unread:
        unread.sendall(head.encode())
        with events(shop, "broken") as none, events(shop, "hall") as frames:
            next(frames)
            server.process.send_signal(signal.SIGTERM)
            # A stream that was cut, as it would be after Ray's minute of patience, raises here.
            assert list(none) == []
        assert server.process.wait(120) == 0
    assert "camera broken is down" in server.log
    assert "Traceback" not in server.log
    for text in [*texts, server.log]:
        assert PASSWORD not in text
        assert ENCODED not in text
        assert ADMIN not in text
