"""A hub, its hosts and a replica's routes in one process, with a real MJPEG camera."""

import time
from contextlib import ExitStack, closing

import pytest
from starlette.testclient import TestClient

from tests.service.video.cameras.support import mjpeg_camera, write_wide_model
from tests.support.models import blob_picture
from tests.support.site import Site
from yoloserve.service.http.app import App
from yoloserve.service.server.cameras import feed, view
from yoloserve.service.server.hub import handover
from yoloserve.service.store import writer
from yoloserve.service.store.records import EventQuery, NewEvent

from .support import away, kinds, soon

LEFT, RIGHT = blob_picture((0, 2, 1)), blob_picture((0, 3, 1))
REGIONS = {"lines": {"door": [96, 0, 96, 128]}, "zones": {"hall": [0, 0, 192, 0, 192, 128, 0, 128]}}


class Shop:
    def __init__(self, site, model, source, address):
        self.site, self.source = site, source
        cameras = {"gate": {"url": source.url, **REGIONS}}
        self.get = TestClient(App(site.replica(model, cameras=cameras, store=address))).get

    def gate(self):
        time.sleep(0.02)
        return next(iter(self.get("/cameras").json()["cameras"]), {"counts": {}})

    def wait_for(self, went_in, went_out):
        counts = {"door": {"in": went_in, "out": went_out}, "hall": {"inside": 1}}
        soon(lambda: self.gate()["counts"] == counts)

    def events(self, count):
        soon(lambda: self.site.hub.history.last_id >= count)
        return self.get("/events?camera=gate").json()["events"]


@pytest.fixture
def open_shop(site, tmp_path, tmp_path_factory, address):
    """Each call starts a server of the same camera and store. `site` makes their clocks quick."""

    def start(stack):
        own = stack.enter_context(closing(Site(tmp_path_factory.mktemp("site"))))
        return Shop(own, model, source, address)

    model = write_wide_model(tmp_path)
    with mjpeg_camera(LEFT, fps=25) as source:
        yield start


def test_a_server_that_starts_while_the_store_is_away_counts_and_then_has_the_whole_totals(
    open_shop, address, request
):
    with ExitStack() as stack:
        shop = open_shop(stack)
        shop.wait_for(0, 0)
        shop.source.picture = RIGHT
        shop.wait_for(0, 1)
        shop.site.ask("stop", 600)
    with ExitStack() as stack:
        with away(address, request):
            shop = open_shop(stack)
            shop.wait_for(0, 0)
            shop.source.picture = LEFT
            shop.wait_for(1, 0)
            soon(lambda: shop.get("/cameras").json()["store"]["waiting"] >= 3)
            state = shop.get("/cameras").json()["store"]
            assert (state["state"], state["waiting"], state["lost"]) == ("away", 3, 0)
            assert "yoloserve_store_up 0.0" in shop.get("/metrics").text
            refusal = shop.get("/events")
            assert (refusal.status_code, "the store is away" in refusal.text) == (503, True)
            assert "s3cr" not in refusal.text + state["error"]
        shop.wait_for(1, 1)
        once = "up enter1 cross1 exit1 down"
        assert kinds(shop.events(12)) == f"{once} {once} up enter2"
        assert shop.gate()["counts_by_class"]["door"] == {"red": {"in": 1, "out": 1}}


@pytest.mark.parametrize("address", ["sqlite"], indirect=True)
def test_a_host_is_not_replaced_until_the_store_has_caught_up(
    open_shop, address, request, monkeypatch
):
    monkeypatch.setattr(writer, "MOST_AT_ONCE", 0)  # it answers, and gets no further
    monkeypatch.setattr(handover, "MOST_BEHIND", 1)
    with ExitStack() as stack:
        with away(address, request):
            shop = open_shop(stack)
            shop.wait_for(0, 0)
        hub = shop.site.hub
        (host,) = hub.controller.supervisor.processes.values()
        soon(lambda: hub.history.holds("gate") and hub.controller.cameras.are_all_known)
        for _ in range(3):
            shop.site.run(hub.history.next_step())
        assert (hub.history.state.state, host.is_retiring) == ("ok", False)
        monkeypatch.setattr(writer, "MOST_AT_ONCE", 100)
        assert kinds(shop.events(6)) == "up enter1 exit1 down up enter2"


@pytest.mark.parametrize(
    "address", [pytest.param("postgresql", marks=pytest.mark.slow)], indirect=True
)
def test_in_an_update_the_camera_passes_to_the_new_cluster(open_shop):
    with ExitStack() as stack:
        old = open_shop(stack)
        old.wait_for(0, 0)
        old.source.picture = RIGHT
        old.wait_for(0, 1)
        new = open_shop(stack)
        new.wait_for(0, 1)
        new.source.picture = LEFT
        new.wait_for(1, 1)
        assert kinds(new.events(8)) == "up enter1 cross1 exit1 down up enter2 cross2"
        soon(lambda: old.gate()["counts"]["door"] == {"in": 1, "out": 1})
        assert "another server" in old.gate()["error"] and len(old.source.viewers) == 1
        new.site.ask("stop", 600)  # the update is rolled back
        old.wait_for(1, 1)


@pytest.fixture(scope="module")
def quiet(blobs, tmp_path_factory):
    """A server with no camera, to whose store the tests add alerts."""
    with closing(Site(tmp_path_factory.mktemp("site"))) as site:
        replica = site.replica(blobs)
        alert(site, "first", when=time.time())  # the writer's first step would delete an old one
        yield site, replica, TestClient(App(replica))


def alert(site, name, camera="gone", when=1798704000.2, picture=None):
    history, before = site.hub.history, site.hub.history.last_id
    history.append(NewEvent(camera, when, "alert", {"name": name}, picture))
    return soon(lambda: history.last_id > before and history.last_id)


def test_a_removed_cameras_history_is_read_with_times_as_people_write_them(quiet):
    site, _, client = quiet
    id = alert(site, "crowd", "old", picture=b"jpeg")  # at 08:00:00.2 UTC on 31 December 2026
    for query, count in {
        "from=1798704000.2": 1,
        "to=1798704000.2": 0,
        "from=2026-12-31T09:00+01:00&to=2026-12-31t08:01z": 1,
        "from=2026-12-31 09:01&tz=europe/paris": 0,
        "from=20261231&to=2027-01-01&tz=America/New York&kind=Alert, up": 1,
        f"after={id}": 0,
        "kind=alert&kind=up": 1,
    }.items():
        assert len(client.get(f"/events?camera=old&{query}").json()["events"]) == count, query
    assert client.get(f"/events/{id}/picture").content == b"jpeg"
    reply = client.get("/cameras/old/counts?from=2026-10-25&to=2026-10-26&tz=CET&format=CSV")
    assert reply.headers["content-disposition"] == 'attachment; filename="old-2026-10-25.csv"'
    assert len(reply.text.splitlines()) == 1 + 25


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/events?camera=never", 404, "no camera 'never'"),
        ("/events?camera=%00", 404, "no camera"),
        ("/events?form=today", 422, "did you mean from?"),
        ("/events?kind=crossing", 422, "is none of cross, enter"),
        ("/events?from=1798704000200", 422, "Unix time in seconds"),
        ("/events?from=2026", 422, "Write it as 2026-03-29"),
        ("/events?to=31.12", 422, "Write it as 2026-03-29"),
        ("/events?camera=old&camera=gone", 422, "'camera' is given twice"),
        ("/events?tz=UTC+2", 422, "give a name such as Europe/Paris"),
        ("/events?from=today&to=today", 422, "from must be before to"),
        ("/events?after=99999999999999999999", 422, "after"),
        ("/events/stream?after=x", 422, "after"),
        ("/events/99999999999999999999/picture", 404, "no such picture"),
        ("/cameras/never/counts", 404, "no camera 'never'"),
        ("/cameras/a/counts?tz=Paris", 422, "did you mean Europe/Paris?"),
        ("/cameras/a/counts?every=1w", 422, "is none of 1m"),
        ("/cameras/a/counts?every=1m&from=2020-01-01", 422, "kept for 90 days"),
        ("/cameras/a/counts?from=0", 422, "more than 20000 periods"),
    ],
)
def test_a_mistake_is_named(quiet, path, status, text):
    reply = quiet[2].get(path)
    assert (reply.status_code, text in reply.json()["detail"]) == (status, True), reply.text


def test_streams_miss_nothing_wherever_they_start(quiet, monkeypatch):
    monkeypatch.setattr(feed, "KEPT_EVENTS", 2)
    monkeypatch.setattr(view, "MOST_STREAMS", 3)
    site, replica, client = quiet

    def follow(**query):
        async def read():
            async for page in replica.cameras.feed.follow(EventQuery(limit=2, **query)):
                names.extend(one["name"] for one in page.events)

        names = []
        tasks.append(site.start_task(read()))
        return names

    tasks, start = [], alert(site, "before")
    first, filtered = follow(after=start), follow(after=start, camera="other")
    for name in "abcde":
        alert(site, name, "other" if name in "bf" else "gone")
    late = follow(after=start)
    alert(site, "f", "other")
    soon(lambda: all(names[-1:] == ["f"] for names in (first, filtered, late)))
    assert (first, filtered, late) == (list("abcdef"), ["b", "f"], list("abcdef"))
    assert client.get("/events/stream").status_code == 429
    for task in tasks:
        task.cancel()
