"""From a host's outbox to the store, in SQLite and in PostgreSQL."""

import time
from contextlib import contextmanager

import pytest
from sqlalchemy import func, select

from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.server.cameras import outbox
from yoloserve.service.store import leases, retention, schema
from yoloserve.service.store.database import StoreAway
from yoloserve.service.store.records import HostEnded, NewEvent
from yoloserve.service.store.store import Store

from .support import NOON, Host, away, cross, drain, enter, kill, kinds, leave, soon, stored

only_postgresql = pytest.mark.parametrize(
    "address", [pytest.param("postgresql", marks=pytest.mark.slow)], indirect=True
)


def test_what_a_restarted_hub_is_sent_again_is_stored_once(start_writer, address, request):
    writer, host = start_writer(), Host()
    host.frame(NOON, cross(1))
    writer.receive(host.name, host.outbox.next_batch({}))  # stored, but the receipt is lost
    drain(writer)
    with away(address, request):
        host.frame(NOON + 1, cross(2))
        host.send(writer)  # with no receipt yet, it offers only one record
        host.send(writer)  # received, and never stored
        assert soon(lambda: writer.error) and writer.waiting == 1
        kill(writer)
    host.frame(NOON + 2, cross(3))
    host.flush(writer := start_writer())
    events = stored(writer)
    assert kinds(events) == "up cross1 cross2 cross3"
    details = {"name": "line", "direction": "in", "track_id": 1, "label": "person"}
    assert events[1] == {"id": 2, "time": NOON, "camera": "door", "kind": "cross", **details}


def test_a_commit_whose_answer_is_lost_brings_no_camera_up_again(start_writer):
    @contextmanager
    def with_lost_answer():
        with writing() as connection:
            yield connection
        if stored(writer, kinds=("down",)):
            del database.writing
            raise StoreAway("the connection has broken off")

    writer, host = start_writer(), Host()
    host.frame(NOON)
    host.flush(writer)
    database, writing = writer.store.database, writer.store.database.writing
    database.writing = with_lost_answer
    host.frame(NOON + 5)
    host.send(writer)
    writer.append(HostEnded(host.name, "killed"))
    drain(writer)
    assert kinds(stored(writer)) == "up down"


def test_a_dead_hosts_stays_end_when_it_was_last_heard(start_writer):
    writer, host = start_writer(), Host()
    host.frame(NOON, enter(7), cross(7, label="dog"))
    host.frame(NOON + 30)
    host.flush(writer)
    writer.append(HostEnded(host.name, "killed"))
    drain(writer)
    *_, exit, down = events = stored(writer)
    assert kinds(events) == "up enter7 cross7 exit7 down"
    assert (exit["seconds"], down["time"], down["error"]) == (30, NOON + 30, "killed")
    summary = writer.store.summaries(["door"])["door"]
    assert (summary.inside, summary.next_id) == ({"queue": {}}, 1008)
    assert summary.crossings == {"line": {"dog": {"in": 1, "out": 0}}}


def test_the_next_server_closes_what_a_killed_one_left_open(start_writer, monkeypatch):
    monkeypatch.setattr(leases, "DEAD_SECONDS", 0.2)
    writer, host = start_writer(), Host()
    host.frame(NOON, enter(1))
    host.flush(writer)
    kill(writer)
    writer, host = start_writer("next"), Host("other")
    host.frame(NOON + 100, cross(2))  # before it has the lease
    host.flush(writer)
    assert kinds(stored(writer)) == "up enter1 exit1 down up cross2"


def test_past_the_limit_the_loss_is_an_outage(start_writer, address, request, monkeypatch):
    monkeypatch.setattr(outbox, "MOST_RECORDS", 3)
    monkeypatch.setattr(outbox, "MOST_PICTURE_BYTES", 3)
    writer, host = start_writer(), Host()
    soon(lambda: writer.leases.held)
    with away(address, request):
        host.frame(NOON, enter(1))
        host.outbox.add(NewEvent("door", NOON, "alert", {"name": "crowd"}, b"too large"))
        host.frame(NOON + 1, cross(2), cross(3))
        host.send(writer)
        soon(lambda: writer.error)
    assert host.outbox.next_batch({}).lost == 2
    host.flush(writer)
    host.frame(NOON + 9, leave(1, 9), cross(4))
    host.flush(writer)
    events = stored(writer)
    assert kinds(events) == "up enter1 alert exit1 down up cross4"
    assert "picture" not in events[2] and "were lost" in events[4]["error"]
    assert (events[4]["time"], events[5]["time"], writer.error) == (NOON, NOON + 9, None)


@pytest.mark.parametrize("jump", [1e9, -3600])
def test_a_clock_that_is_set_is_not_watched_time(start_writer, jump):
    writer, host = start_writer(), Host()
    for seconds in (0, 1, jump):
        host.frame(NOON + seconds, patience=10)
    host.flush(writer)
    assert [one["time"] - NOON for one in stored(writer)] == [0, 1, jump]


def test_who_stays_while_the_clock_is_set_is_still_inside(start_writer):
    writer, host = start_writer(), Host()
    host.frame(NOON, enter(1), enter(2), patience=10)
    host.frame(NOON + 4, patience=10)
    host.frame(NOON - 100, leave(2, 4), patience=10)
    host.flush(writer)
    assert list(writer.store.summaries(["door"])["door"].inside["queue"]) == ["1"]
    host.frame(NOON - 94, leave(1, 10), patience=10)
    host.flush(writer)
    assert kinds(stored(writer)) == "up enter1 enter2 exit1 exit2 down up enter1 exit1"
    assert [one["seconds"] for one in stored(writer, kinds=("exit",))] == [4, 4, 6]


def test_a_line_may_become_a_zone_of_the_same_name(start_writer):
    writer, host = start_writer(), Host()
    host.frame(NOON, counts={"queue": {"in": 0, "out": 0}})
    host.frame(NOON + 1, enter(1), counts={"queue": {"inside": 1}})
    host.frame(NOON + 9, counts={"queue": {"inside": 1}})
    host.send(writer)
    writer.append(HostEnded(host.name, "killed"))
    drain(writer)
    summary = writer.store.summaries(["door"])["door"]
    assert (summary.crossings, summary.inside) == ({}, {"queue": {}})


def test_events_are_found_by_camera_kind_time_and_id(start_writer):
    writer, host = start_writer(), Host()
    for hour in range(4):
        host.frame(NOON + 3600 * hour + 5, cross(hour), enter(hour))
    host.frame(NOON + 6, cross(9), camera="yard")  # late, so its id is out of step with its time
    host.flush(writer)
    assert kinds(stored(writer, end=NOON + 3605, kinds=("cross",))) == "cross0 cross9"
    assert kinds(stored(writer, start=NOON + 3605, end=NOON + 7205)) == "cross1 enter1"
    assert kinds(stored(writer, camera="door", after=2, limit=3)) == "enter0 cross1 enter1"
    newest = {"kinds": ("up", "enter"), "is_newest_first": True, "limit": 2}
    assert kinds(stored(writer, **newest)) == "up enter3"
    assert kinds(stored(writer, **newest, before=4)) == "enter0 up"
    assert stored(writer, start=NOON + 1e6) == []


def test_what_waits_at_a_stop_is_stored_once_by_a_later_server(
    start_writer, address, request, tmp_path
):
    file = tmp_path / "waiting.json"
    writer, host = start_writer("first", spool=file), Host()
    host.frame(NOON, enter(1))
    host.flush(writer)
    with away(address, request):
        host.frame(NOON + 5, cross(1), leave(1, 5))
        host.outbox.add(NewEvent("door", NOON + 5, "alert", {"name": "a"}, b"\xff\xd8"))
        host.outbox.interrupt("door", "stopped", is_final=True)
        host.send(writer)
        writer.append(HostEnded(host.name, "stopped"))
        writer.close(30)
        start_writer("second", spool=file).close(30)
    saved = file.read_bytes()
    assert file.stat().st_mode & 0o777 == 0o600
    for server in ("third", "fourth"):
        file.write_bytes(saved)  # as if the third had died before it could delete the file
        writer = start_writer(server, spool=file)
        soon(lambda: not file.exists())
        events = stored(writer)
        assert kinds(events) == "up enter1 cross1 exit1 alert down"
        assert (events[3]["seconds"], events[5]["error"]) == (5, "stopped")
        assert writer.store.picture(events[4]["id"]) == b"\xff\xd8"
        writer.close(30)


def test_old_events_pictures_and_minutes_go_and_the_rest_stays(start_writer, monkeypatch):
    monkeypatch.setattr(retention, "MOST_EVENTS", 2)
    writer, host, now = start_writer(), Host(), time.time()
    for days in (3, 1):
        host.frame(now - days * 86400, cross(days), cross(days), patience=10)
        host.outbox.add(NewEvent("door", now - days * 86400, "alert", {"name": "a"}, b"jpeg"))
    host.stop(writer)
    old, new = stored(writer, kinds=("alert",))
    writer.close(30)
    writer = start_writer(keep_days=2)

    def periods():
        with writer.store.database.reading() as connection:
            length = schema.totals.c.seconds
            return dict(connection.execute(select(length, func.count()).group_by(length)).all())

    soon(lambda: periods() == {60: 1, 900: 2})
    assert kinds(stored(writer)) == "up cross1 cross1 alert down"
    assert [writer.store.picture(one["id"]) for one in (old, new)] == [None, b"jpeg"]
    assert writer.store.summaries(["door"])["door"].crossings["line"]["person"]["in"] == 4


@only_postgresql
def test_a_newer_server_gets_a_camera_once_the_older_has_ended_it(start_writer, monkeypatch):
    old, host = start_writer("old"), Host()
    host.frame(NOON, enter(1))
    host.flush(old)
    new, early = start_writer("new", cameras=["door"]), Host("early")
    soon(lambda: old.leases.elsewhere == {"door"} and new.leases.is_decided)
    early.frame(NOON + 1, cross(5))
    early.stop(new)
    host.frame(NOON + 1, cross(1))
    assert not new.leases.held
    host.stop(old)
    soon(lambda: new.leases.held == {"door"})
    assert kinds(stored(new)) == "up enter1 cross1 exit1 down"
    assert old.leases.held == {"yard"}
    kill(new)
    monkeypatch.setattr(leases, "DEAD_SECONDS", 0.2)
    soon(lambda: old.leases.held == {"door", "yard"})


@only_postgresql
@pytest.mark.parametrize("end", ["stops", "dies"])
def test_what_another_server_has_counted_meanwhile_is_not_counted_again(
    start_writer, monkeypatch, end
):
    """Both see the same two people, while the first server cannot reach the store."""
    monkeypatch.setattr(leases, "DEAD_SECONDS", 0.2)
    first, host = start_writer("first"), Host()
    host.frame(NOON)
    host.flush(first)
    reachable = first.store
    first.store = Store(reachable.database.url.set(port=reserve_ports(1)[0], query={}))
    soon(lambda: first.error)
    second, other = start_writer("second"), Host("other")
    soon(lambda: "door" in second.leases.held)
    host.frame(NOON + 20, cross(1), enter(2))
    other.frame(NOON + 20, cross(1001), enter(1002))
    other.frame(NOON + 30)
    if end == "stops":
        other.stop(second)
        second.close(30)
    else:
        other.flush(second)
        soon(lambda: second.store.summaries(["door"])["door"].seen == NOON + 30)
        kill(second)
    host.frame(NOON + 40, cross(3), leave(2, 20))
    host.send(first)
    first.store = reachable
    host.stop(first)
    assert kinds(stored(first)) == "up down up cross1001 enter1002 exit1002 down up cross3 down"


@only_postgresql
def test_a_server_whose_clock_is_behind_its_predecessors_loses_nothing(start_writer):
    for server, ahead in (("fast", 3600), ("right", 0)):
        writer, host = start_writer(server), Host(server)
        soon(lambda writer=writer: writer.leases.held)
        host.frame(time.time() + ahead, cross(1))
        host.frame(time.time() + ahead - 600, cross(2), patience=10)  # its clock is set back
        host.stop(writer)
        events = stored(writer, kinds=("cross",))
        writer.close(30)
    assert kinds(events) == "cross1 cross2 cross1 cross2"
