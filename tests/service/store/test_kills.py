"""Real servers on a real PostgreSQL, whose processes are killed while a camera keeps counting."""

import json
import signal
import threading
from contextlib import closing, suppress
from itertools import pairwise

import httpx
import psutil
import pytest

from tests.service.video.cameras.support import mjpeg_camera, write_wide_model
from tests.support.server import Server, kill, titled, wait_until
from yoloserve.service.store.address import store_url
from yoloserve.service.store.records import EventQuery
from yoloserve.service.store.store import Store

from .test_in_a_server import LEFT, REGIONS, RIGHT

pytestmark = pytest.mark.slow


@pytest.fixture
def source():
    """Its square crosses the line twice a second."""

    def walk():
        while not stopping.wait(0.5):
            camera.picture = LEFT if camera.picture is RIGHT else RIGHT

    stopping = threading.Event()
    with mjpeg_camera(LEFT) as camera:
        threading.Thread(target=walk).start()
        yield camera
        stopping.set()


def counted(server):
    """By the host itself."""
    with suppress(httpx.TransportError, KeyError, IndexError):
        (camera,) = server.client.get("/cameras").json()["cameras"]
        return sum(camera["counts"]["door"].values())
    return 0


def count_on(server):
    start = wait_until(lambda: counted(server), 300)
    wait_until(lambda: counted(server) > start + 2, 300)


def next_crossing(server):
    """The frame that has it, and the total that the host has reached with it."""
    with server.client.stream("GET", "/cameras/gate/events") as reply:
        for frame in (json.loads(line[5:]) for line in reply.iter_lines() if "data:" in line):
            if any(event["kind"] == "cross" for event in frame["events"]):
                return frame["time"], sum(frame["counts"]["door"].values())
    pytest.fail("the stream has ended")


def wait_until_stored(server, when):
    query = {"kind": "cross", "from": when}
    wait_until(lambda: server.client.get("/events", params=query).json().get("events"))


@pytest.mark.parametrize("address", ["postgresql"], indirect=True)
def test_no_event_is_doubled_and_only_a_dead_hosts_last_are_lost(address, source, tmp_path):
    (tmp_path / "a.yaml").write_text(
        json.dumps({"cameras": {"gate": {"url": source.url} | REGIONS}})
    )
    options = "--model", write_wide_model(tmp_path), "--cameras", tmp_path / "a.yaml"
    with Server(*options, "--store", address) as server:
        count_on(server)
        kill([*titled("ray::Hub", server.processes()), *server.replicas()])
        count_on(server)
        totals = [next_crossing(server)]
        wait_until_stored(server, totals[-1][0])
        kill(titled("ray::CameraHost", server.processes()))
        count_on(server)
        totals.append(next_crossing(server))
        assert "s3cr" not in server.log + " ".join(psutil.Process(server.process.pid).cmdline())
        wait_until_stored(server, totals[-1][0])
        kill([*server.processes(), psutil.Process(server.process.pid)])
    with Server(*options, "--store", address) as server:
        count_on(server)
        totals.append(next_crossing(server))
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(120) == 0 and "Traceback" not in server.log

    store = Store(store_url(address, 0))
    with closing(store.database):
        events = store.events(EventQuery(limit=10_000)).events
    crossings = [one["time"] for one in events if one["kind"] == "cross"]
    assert all(before < after for before, after in pairwise(crossings))
    assert [crossings.index(when) + 1 for when, _ in totals] == [total for _, total in totals]
    others = [one for one in events if one["kind"] != "cross"]
    stays = [one for one in others if one["kind"] in ("enter", "exit")]
    assert [one["kind"] for one in stays] == ["enter", "exit"] * (len(stays) // 2)
    ids = [one["track_id"] for one in stays[::2]]
    assert ids == sorted(set(ids))
    assert [one["error"] for one in others if one["kind"] == "down"] == [
        "its host's process has ended",
        "its server has ended without notice",
        "the server has stopped reading it",
    ]
