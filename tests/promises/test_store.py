"""`stored/store1.sql` stands for what users have kept. Never write it again."""

import hashlib
import sqlite3
from contextlib import closing

from starlette.testclient import TestClient

from tests.promises.support import STORED
from tests.support.server import wait_until
from yoloserve.service.http.app import App

DIGEST = "5463b1b3146059efba4940a59dbf2f51bf0bf11bc38e6fcaf985a436c50f91f9"


def test_a_store_of_the_first_schema_opens_whole(site, blobs, tmp_path):
    dump = (STORED / "store1.sql").read_bytes()
    assert hashlib.sha256(dump).hexdigest() == DIGEST
    with closing(sqlite3.connect(tmp_path / "store.db")) as connection:
        connection.executescript(dump.decode())
    get = TestClient(App(site.replica(blobs, store=f"{tmp_path}/store.db", keep_days=36500))).get

    (door,) = wait_until(
        lambda: [one for one in get("/cameras").json()["cameras"] if one["counts"]]
    )
    assert door["lines"] == {"line": [96, 0, 96, 128]}
    assert door["counts"] == {"line": {"in": 1, "out": 1}, "queue": {"inside": 0}}
    events = get("/events?to=2026-03-03").json()["events"]
    assert " ".join(one["kind"] for one in events) == "up enter cross cross alert exit down"
    assert get(events[4]["picture"]).content == b"a picture"
    table = get("/cameras/door/counts?from=2026-03-02&to=2026-03-03&every=1d&format=csv").text
    assert table.splitlines()[1].split(",", 2)[2] == "80.0,1,1,1,0.75,1,60.0,60"
