"""What the rules remember when a host or the whole server ends. It all runs in this process."""

import asyncio
import time
from contextlib import closing

import cv2
import numpy as np
import pytest

from tests.service.video.cameras.support import mjpeg_camera, rtsp_server, write_wide_model
from tests.support.models import blob_picture
from tests.support.server import wait_until
from tests.support.simulated_gpu import simulate_gpu
from tests.support.site import Site
from tools.cameras.rtsp import Publisher, encode
from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.server.hub import outages
from yoloserve.service.store.records import EventQuery
from yoloserve.service.store.store import Store

from .support import names_of

pytestmark = pytest.mark.slow

SQUARE = blob_picture((0, 2, 1))
HALL = {"hall": [0, 0, 192, 0, 192, 128, 0, 128]}


def stored(site, *kinds):
    return site.ask("read", Store.events, EventQuery(kinds=kinds)).events


def test_a_cooldown_outlasts_a_host_and_a_server(site, tmp_path):
    model, anyone = write_wide_model(tmp_path), {"zone": "hall", "more_than": 0}
    rules = {"seldom": anyone | {"cooldown": 600}, "always": anyone}
    with mjpeg_camera(SQUARE) as source:
        cameras = {"gate": {"url": source.url, "zones": HALL, "alerts": rules}}
        options = {"cameras": cameras, "store": str(tmp_path / "store.db")}
        site.replica(model, **options)
        wait_until(lambda: len(stored(site, "alert")) == 2)
        site.end(*site.named("host"))
        wait_until(lambda: len(stored(site, "alert")) > 2)
        site.ask("stop")
        with closing(Site(tmp_path)) as second:
            second.replica(model, **options)
            wait_until(lambda: len(stored(second, "alert")) > 3)
            assert names_of(stored(second, "alert")) == ["seldom", "always", "always", "always"]


def test_an_outage_alerts_once_whatever_restarts_and_the_next_one_again(site, tmp_path):
    model, port = write_wide_model(tmp_path), int(reserve_ports(1)[0])
    rules = {"each": {"down_for": 0.5}, "seldom": {"down_for": 0.5, "cooldown": 600}}
    rules["long"] = {"down_for": 600}
    cameras = {"gate": {"url": f"http://127.0.0.1:{port}/video", "alerts": rules}}
    options = {"cameras": cameras, "store": str(tmp_path / "store.db")}

    def wait_until_it_is(state, site):
        wait_until(lambda: [status.state for _, status in site.ask("cameras")] == [state])
        for _ in range(3):  # of the rounds in which outages are judged
            site.run(site.hub.history.next_step())

    with mjpeg_camera(SQUARE, port=port):
        site.replica(model, **options)
        wait_until_it_is("live", site)
        assert stored(site, "alert") == []
    wait_until(lambda: len(stored(site, "alert")) > 1)
    first, _ = stored(site, "alert")
    assert (first["name"], first["rule"], "picture" in first) == ("each", rules["each"], False)
    (down,) = stored(site, "down")
    assert first["seconds"] == pytest.approx(first["time"] - down["time"], abs=0.01)
    assert first["seconds"] >= 0.5
    assert b'alerts_total{camera="gate",rule="each"} 1.0' in site.ask("scrape", True)

    site.restart_hub()
    wait_until_it_is("down", site)
    site.ask("stop")
    with closing(Site(tmp_path)) as second:
        second.replica(model, **options)
        wait_until_it_is("down", second)
        with mjpeg_camera(SQUARE, port=port):
            wait_until_it_is("live", second)
            assert names_of(stored(second, "alert")) == ["each", "seldom"]
        wait_until(lambda: len(stored(second, "alert")) > 2)
        assert names_of(stored(second, "alert")) == ["each", "seldom", "each"]


def test_an_outage_alerts_after_the_clock_was_set_back(site, tmp_path, monkeypatch):
    def see_it_live():
        wait_until(lambda: [status.state for _, status in site.ask("cameras")] == ["live"])
        wait_until(lambda: site.hub.controller.cameras.states["gate"].last_frame[1] < time.time())
        for _ in range(3):  # of the rounds in which outages are judged
            site.run(site.hub.history.next_step())

    port, true_time = int(reserve_ports(1)[0]), time.time
    gate = {"url": f"http://127.0.0.1:{port}/video", "alerts": {"outage": {"down_for": 0}}}
    monkeypatch.setattr(time, "time", lambda: true_time() + 3600)
    with mjpeg_camera(SQUARE, port=port):
        site.replica(write_wide_model(tmp_path), cameras={"gate": gate})
        see_it_live()
    wait_until(lambda: stored(site, "alert"))
    monkeypatch.setattr(time, "time", true_time)
    with mjpeg_camera(SQUARE, port=port):
        see_it_live()
    wait_until(lambda: len(stored(site, "alert")) > 1)


def test_an_alerts_picture_comes_from_the_gpus_worker(site, tmp_path, monkeypatch, caplog):
    simulate_gpu(monkeypatch)
    caplog.set_level("INFO", "yoloserve")
    private = {"low": [0, 128, 384, 128, 384, 256, 0, 256]}
    pictures = [blob_picture((0, c, 1), (1, 5, 3), scale=2) for c in (2, 3) for _ in range(10)]
    with rtsp_server() as host, Publisher(f"rtsp://{host}/a", encode(pictures, 10, 5)) as publisher:
        gate = {"url": publisher.url, "lines": {"door": [192, 0, 192, 256]}}
        gate |= {"privacy_masks": private, "alerts": {"out": {"line": "door", "direction": "out"}}}
        site.replica(write_wide_model(tmp_path), backend="auto", cameras={"gate": gate})
        alert = wait_until(lambda: stored(site, "alert"))[0]
    assert "decoded on the GPU" in caplog.text
    jpeg = site.ask("read", Store.picture, alert["id"])
    picture = cv2.imdecode(np.frombuffer(jpeg, np.uint8), 1).astype(int)
    assert picture[80, 240] == pytest.approx((0, 0, 255), abs=40)
    assert picture[200:, 330:].max() < 30


def test_a_camera_that_never_gets_a_host_is_an_outage_too(site, tmp_path, monkeypatch):
    async def find_no_room(name, process, settings):
        await asyncio.Event().wait()

    monkeypatch.setattr(outages, "CONNECTING_SECONDS", 0.3)
    site.start = find_no_room
    with mjpeg_camera(SQUARE) as source:
        cameras = {"gate": {"url": source.url, "alerts": {"outage": {"down_for": 0}}}}
        site.replica(write_wide_model(tmp_path), cameras=cameras)
        (alert,) = wait_until(lambda: stored(site, "alert"))
    assert alert["seconds"] >= 0.3
    site.kill = lambda name: asyncio.sleep(0)
