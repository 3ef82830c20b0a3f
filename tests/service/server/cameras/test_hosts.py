"""The hub and its camera hosts, in one process, with real MJPEG cameras."""

import json
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

import pytest

from tests.service.video.cameras.support import mjpeg_camera, write_wide_model
from tests.support.models import blob_picture
from tests.support.server import wait_until
from yoloserve.engines.storage import replacing
from yoloserve.service.errors import NotFound
from yoloserve.service.server.hub import cameras as hub_cameras
from yoloserve.service.server.hub import checkpoint
from yoloserve.service.settings import Settings
from yoloserve.service.video.cameras.config import configured_cameras

LEFT, RIGHT = blob_picture((0, 2, 1)), blob_picture((0, 3, 1))
REGIONS = {"lines": {"door": [96, 0, 96, 128]}, "zones": {"hall": [0, 0, 192, 0, 192, 128, 0, 128]}}
ONE_OUT = {"door": {"in": 0, "out": 1}, "hall": {"inside": 1}}


@pytest.fixture
def model(tmp_path):
    return write_wide_model(tmp_path)


@pytest.fixture
def source():
    with mjpeg_camera(LEFT) as running:
        yield running


@pytest.fixture
def replica(site, model, source):
    """Its camera has counted a crossing, to which nobody was listening."""
    replica = site.replica(model, cameras={"gate": {"url": source.url, **REGIONS}})
    wait_until(
        lambda: statuses(site) and statuses(site)["gate"].counts.get("hall") == {"inside": 1}
    )
    source.picture = RIGHT
    wait_until(lambda: statuses(site)["gate"].counts == ONE_OUT)
    return replica


def statuses(site):
    return {config.name: status for config, status in site.ask("cameras")}


def configs(**cameras):
    return configured_cameras(Settings.given(cameras=cameras))


@contextmanager
def listening(site, replica):
    """A list that fills with the camera's frames."""

    async def listen():
        async for some in replica.cameras.listeners.listen("gate"):
            frames.extend(map(json.loads, some))

    frames = []
    task = site.start_task(listen())
    wait_until(lambda: frames)
    yield frames
    task.cancel()


def events_in(frames):
    return [(event["kind"], event["track_id"]) for frame in frames for event in frame["events"]]


@pytest.mark.parametrize("fault", ["camera", "host", "launch"])
def test_tracks_end_with_their_exits_and_counts_go_on(site, model, source, replica, fault):
    moved = {"url": source.url, **REGIONS, "confidence": 0.3}
    with listening(site, replica) as frames:
        if fault == "camera":
            source.hang_up()
        elif fault == "host":
            site.end(*site.named("host"))
        else:
            site.replica(model, launch=2, cameras={"gate": moved})
        wait_until(lambda: len(events_in(frames)) == 2)
    skipped = 1000 if fault == "host" else 0  # ids that it may have given out unheard
    assert events_in(frames) == [("exit", 1), ("enter", 2 + skipped)]
    index = next(index for index, frame in enumerate(frames) if frame["events"])
    last, ending = frames[index - 1 : index + 1]
    assert (ending["frame"], ending["time"]) == (last["frame"], last["time"])
    assert (ending["detections"], ending["counts"]["hall"]) == ([], {"inside": 0})
    assert ending["events"][0]["seconds"] > 0
    assert frames[-1]["counts"] == ONE_OUT
    wait_until(lambda: len(site.named("host")) == len(source.viewers) == 1)


def test_a_restarted_hub_gives_no_false_zero_and_disturbs_no_camera(site, source, replica):
    viewers, hosts = source.viewers.copy(), site.named("host")
    with listening(site, replica) as frames:
        site.restart_hub()
        assert statuses(site)["gate"].counts == ONE_OUT
        assert b'direction="out",line="door"} 1.0' in site.ask("scrape", True)
        seen = len(frames)
        wait_until(lambda: len(frames) > seen + 2)
        source.picture = LEFT
        wait_until(lambda: events_in(frames))
    assert events_in(frames) == [("cross", 1)]
    assert (source.viewers, site.named("host")) == (viewers, hosts)


def test_events_wait_for_a_hub_that_is_away(site, source, replica):
    (host,) = site.named("host")
    with listening(site, replica) as frames:
        with site.cut_off(host):
            source.picture = LEFT
            sent = source.sent
            wait_until(lambda: source.sent > sent + 10)
            assert events_in(frames) == []
        wait_until(lambda: events_in(frames))
    assert events_in(frames) == [("cross", 1)]


def test_a_server_without_cameras_is_given_some_and_loses_them(site, model, monkeypatch):
    monkeypatch.setattr(hub_cameras, "CAMERAS_EACH", 2)
    replica = site.replica(model)
    with pytest.raises(NotFound):
        replica.cameras.require("a")
    with ExitStack() as stack:
        urls = {name: stack.enter_context(mjpeg_camera(LEFT)).url for name in "abcde"}
        site.ask("set_cameras", 1, configs(**urls))
        wait_until(lambda: [one.state for one in statuses(site).values()] == ["live"] * 5)
        assert sorted(len(host.orders.cameras) for host in site.named("host")) == [1, 2, 2]
        assert site.run(replica.cameras.preview("e", True, 64)).jpeg.startswith(b"\xff\xd8")
        site.ask("set_cameras", 1, {})
        wait_until(lambda: not site.named("host") and not replica.cameras.names)


def test_an_unneeded_host_that_still_waits_for_a_node_holds_up_no_camera(
    site, model, source, monkeypatch
):
    async def start_with_no_node(name, *arguments):
        site.dead.add(name)
        await start(name, *arguments)

    start = site.start
    site.replica(model)
    monkeypatch.setattr(site, "start", start_with_no_node)
    site.ask("set_cameras", 1, configs(first=source.url))
    wait_until(lambda: site.hosts)
    monkeypatch.setattr(site, "start", start)
    site.ask("set_cameras", 1, configs(second=source.url))
    wait_until(lambda: statuses(site)["second"].state == "live")


def test_a_new_listener_changes_the_orders_and_writes_no_checkpoint(site, model):
    async def listen():  # with no await, so that no round comes between
        controller = site.hub.controller
        (heartbeat,), revision = controller.members.heartbeats, controller.revision
        with patch.object(controller.checkpoint, "save") as save:
            controller.note(replace(heartbeat, listening=frozenset({"gate"})))
        orders = controller.orders(heartbeat)
        return orders.listening, orders.revision > revision, save.called

    site.replica(model)
    assert site.run(listen()) == ({"gate"}, True, False)


def test_a_disk_that_hangs_holds_up_no_call_to_the_hub(site, model, monkeypatch):
    def hang(path):
        is_hanging.set()
        waits.append(is_answered.wait(30))
        return replacing(path)

    is_hanging, is_answered, waits = threading.Event(), threading.Event(), []
    site.replica(model)
    monkeypatch.setattr(checkpoint, "replacing", hang)
    assert is_hanging.wait(60) and site.ask("cameras") == []
    is_answered.set()
    assert wait_until(lambda: waits)[0]


def test_a_host_loads_only_its_cameras_models(site, model, source):
    write_wide_model(model.parent, "other")
    replica = site.replica(model.parent, cameras={"gate": {"url": source.url, "model": "wide"}})
    wait_until(lambda: statuses(site) and statuses(site)["gate"].state == "live")
    assert list(replica.models.pipelines) == ["other", "wide"]
    assert [list(host.models.pipelines) for host in site.named("host")] == [["wide"]]
