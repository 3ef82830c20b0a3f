"""One real server of two replicas, with a key. The tests go in order, and the last one stops it."""

import json
import signal
import socket
from contextlib import ExitStack, contextmanager
from itertools import islice
from types import SimpleNamespace

import cv2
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


@pytest.fixture(scope="module")
def site(isolated, tmp_path_factory):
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
        options += ["--model", model, "--watch", "--replicas", 2]
        server = stack.enter_context(Server(*options, key=KEY))
        server.client.headers["Authorization"] = f"Bearer {KEY}"
        (folder / "cameras.yaml").unlink()  # a replica that starts later must not need it
        site = SimpleNamespace(server=server, client=server.client, sources=sources, model=model)
        wait_until(lambda: is_steady(site))
        yield site


def cameras(site):
    reply = site.client.get("/cameras")
    return {one["name"]: one for one in reply.json()["cameras"]} if reply.is_success else {}


def readers(site):
    """Each replica's process, with the ports of the MJPEG cameras that it is connected to."""
    ports = {source.server_port for source in site.sources.values()}
    return {
        replica: [
            c.raddr.port for c in replica.net_connections() if c.raddr and c.raddr.port in ports
        ]
        for replica in site.server.replicas()
    }


def is_steady(site):
    states = [one["state"] for one in cameras(site).values()]
    is_read_once = all(len(source.viewers) == 1 for source in site.sources.values())
    return is_read_once and states[:4] == ["live", "live", "live", "down"]


@contextmanager
def events(site, name):
    with site.client.stream("GET", f"/cameras/{name}/events") as reply:
        assert reply.headers["content-type"].startswith("text/event-stream")
        yield (json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:"))


def cross(site, name, picture):
    """Move the square over the line, and return the frame with the event."""
    with events(site, name) as frames:
        for _, frame in zip(range(600), frames, strict=False):
            if frame["events"]:
                return frame
            if any(found["track_id"] for found in frame["detections"]):
                site.sources[name].picture = picture
    pytest.fail(f"{name} has not counted the crossing")


def test_the_list_has_each_cameras_state_size_and_regions(site):
    wait_until(lambda: cameras(site)["yard"]["counts"] == {"lawn": {"inside": 1}})
    listed = cameras(site)
    gate, broken = listed["gate"], listed["broken"]
    assert min(gate.pop("frames"), gate.pop("fps")) > 0 <= gate.pop("dropped")
    assert gate == {
        "name": "gate",
        "state": "live",
        "error": None,
        "counts": {"door": {"in": 0, "out": 0}},
        "model": "wide",
        "width": 192,
        "height": 128,
        "lines": {"door": [96, 0, 96, 128]},
        "zones": {},
    }
    assert (broken["state"], broken["width"], broken["frames"]) == ("down", None, 0)
    assert "Connection refused" in broken["error"]
    assert listed["mute"]["state"] != "live"
    assert site.client.get("/readyz").status_code == 200
    assert site.server.detect(encode(LEFT)).json()["images"][0]["detections"]


def test_either_replica_answers_for_every_camera(site):
    for name in ("gate", "hall", "yard"):
        # The proxy gives each stream to the replica with fewer, so these go to both.
        with events(site, name) as first, events(site, name) as second:
            for frame in (next(first), next(second)):
                assert " ".join(frame) == "frame time width height detections events counts"
                assert [found["label"] for found in frame["detections"]] == ["red"]
        for _ in range(4):
            reply = site.client.get(f"/cameras/{name}/preview?boxes=false")
            picture = cv2.imdecode(np.frombuffer(reply.content, np.uint8), cv2.IMREAD_COLOR)
            assert np.abs(picture.astype(int) - LEFT).mean() < 3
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
def test_a_mistake_is_named(site, path, status, text):
    reply = site.client.get(path)
    assert (reply.status_code, text in reply.json()["detail"]) == (status, True)


@pytest.mark.parametrize("path", ["", "/gate/events", "/gate/preview", "/absent/preview"])
def test_the_key_guards_each_route(site, path):
    assert site.client.get(f"/cameras{path}", headers={"Authorization": "x"}).status_code == 401


def test_a_crossing_shows_in_the_events_the_list_and_the_metrics(site):
    for name in site.sources:
        frame = cross(site, name, RIGHT)
        assert [(event["name"], event["direction"]) for event in frame["events"]] == [
            ("door", "out")
        ]
        assert cameras(site)[name]["counts"] == frame["counts"] == {"door": {"in": 0, "out": 1}}
    series = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(site.client.get("/metrics").text)
        for sample in family.samples
    }
    assert series["yoloserve_camera_crossings_total", "gate", "out", "door"] == 1
    assert [series["yoloserve_camera_live", name] for name in ("gate", "broken")] == [1, 0]
    frames = series["yoloserve_camera_frames_total", "gate"]
    assert series["yoloserve_camera_delay_seconds_count", "gate"] == frames > 0


@pytest.mark.parametrize("header", ["", "Bearer wrong"])
def test_a_scrape_without_the_key_has_all_but_the_cameras(site, header):
    def scrape(**headers):
        text = site.client.get("/metrics", headers=headers).raise_for_status().text
        return text, {family.name for family in text_string_to_metric_families(text)}

    (text, families), (_, all_families) = scrape(Authorization=header), scrape()
    assert "yoloserve_camera_inside" in all_families and "need the API key" in text
    assert families == {name for name in all_families if "camera" not in name}
    assert not [name for name in ("gate", "hall", "yard", "lawn", "door") if name in text]


def test_prometheus_finds_a_number_for_every_query_on_cameras(site, tmp_path):
    check_queries(site.server, tmp_path, of_cameras=True)


def test_a_clip_gets_the_same_ids_twice_and_leaves_a_cameras_ids_alone(site, tmp_path):
    def id_in(frame):
        return frame["detections"][0]["track_id"]

    data = write_clip(tmp_path / "a.mp4", sliding(24)).read_bytes()
    with events(site, "hall") as frames:
        before = next(frame for frame in frames if id_in(frame))
        first, second = (site.client.post("/track", content=data).text for _ in range(2))
        latest = cameras(site)["hall"]
        after = next(one for one in frames if one["frame"] > latest["frames"] + latest["dropped"])
    assert first == second
    assert {id_in(json.loads(line)) for line in first.splitlines()} == {None, 1}
    assert id_in(after) == id_in(before)


def test_a_camera_stays_connected_and_counts_on_when_watch_replaces_the_model(site):
    viewers = site.sources["hall"].viewers.copy()
    with events(site, "hall") as frames:
        site.model.with_suffix(".names").write_text("rouge\nvert\nbleu\n")
        labels = (frame["detections"][0]["label"] for frame in islice(frames, 1200))
        assert "rouge" in labels
    frame = cross(site, "hall", LEFT)
    assert frame["events"][0]["label"] == "rouge"
    assert frame["counts"] == {"door": {"in": 1, "out": 1}}
    assert site.sources["hall"].viewers == viewers


def test_the_cameras_outlive_the_switchboard(site):
    before = cameras(site)["hall"]
    (switchboard,) = titled("ray::Switchboard", site.server.processes())
    switchboard.kill()
    psutil.wait_procs([switchboard], timeout=5)
    wait_until(lambda: is_steady(site))
    with events(site, "hall") as frames:
        after = next(frames)
    assert after["counts"] == before["counts"]
    assert after["frame"] > before["frames"]


def test_another_replica_takes_over_with_the_counts_and_the_ids(site):
    port = site.sources["gate"].server_port
    with events(site, "gate") as frames:
        before = next(frames)
    (reader,) = [replica for replica, ports in readers(site).items() if port in ports]
    reader.kill()
    psutil.wait_procs([reader], timeout=5)
    wait_until(lambda: len(site.server.replicas()) == 2 and is_steady(site), 300)
    # Once the new replica is up, some cameras move again.
    wait_until(lambda: site.client.get("/metrics").text.count("yoloserve_replicas 2.0"), 300)
    after = cross(site, "gate", LEFT)
    assert after["counts"] == {"door": {"in": 1, "out": 1}}
    assert after["frame"] > before["frame"]
    assert after["events"][0]["track_id"] > before["detections"][0]["track_id"]


def test_sigterm_ends_the_streams_and_the_server_and_no_password_has_shown(site):
    server = site.server
    texts = [site.client.get(path).text for path in ("/cameras", "/metrics", "/models")]
    head = f"GET /cameras/hall/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {KEY}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as unread:
        unread.sendall(head.encode())
        with events(site, "broken") as none, events(site, "hall") as frames:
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
