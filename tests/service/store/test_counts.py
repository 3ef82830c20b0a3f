"""Counts by period, from frames whose times the tests choose."""

import csv
import io
import json
import sqlite3
from contextlib import closing
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from yoloserve.service.errors import BadOption
from yoloserve.service.store import database, retention
from yoloserve.service.store.address import store_url
from yoloserve.service.store.counts import CountsQuery, counts_csv, counts_json
from yoloserve.service.store.periods import DAY, boundaries
from yoloserve.service.store.records import Progress
from yoloserve.service.store.store import Store
from yoloserve.service.store.transaction import Transaction
from yoloserve.service.video.frames import Event

from .support import COUNTS, NOON, Host, at, cross, enter, leave


def query(start, end, length, zone="UTC"):
    return CountsQuery("door", start, end, length, ZoneInfo(zone))


def periods(writer, *asked):
    return json.loads(counts_json(writer.store, query(*asked)))["periods"]


def rows(writer, *asked, with_classes=False):
    data = counts_csv(writer.store, query(*asked), with_classes)
    return list(csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))


def zone(*figures):
    names = "entries mean_inside peak_inside mean_seconds longest_seconds"
    return dict(zip(names.split(), figures, strict=True))


def test_minutes_that_were_deleted_do_not_read_as_unwatched(start_writer, monkeypatch):
    monkeypatch.setattr(database, "WAIT_SECONDS", 60)  # the test writes beside the writer
    writer, host = start_writer(), Host()
    host.frame(NOON, cross(1))
    host.frame(NOON + 1800)
    host.stop(writer)
    with writer.store.database.writing() as connection:
        retention.delete_some(connection, before=NOON + 1200)
    for start, end, length in [(0, 60, 60), (1140, 1260, 60), (900, 1200, 300)]:
        with pytest.raises(BadOption, match="have been deleted"):
            periods(writer, NOON + start, NOON + end, length)
    for start, length, watched in [(1200, 60, 60), (0, 900, 900), (-60, 60, 0), (1800, 60, 0)]:
        (period,) = periods(writer, NOON + start, NOON + start + length, length)
        assert period["watched"] == watched


def test_a_store_that_was_away_takes_more_minutes_than_a_statement_has_room_for(tmp_path):
    store = Store(store_url(str(tmp_path / "store.db"), 0))
    for times in ([0, 30], [DAY]):
        with store.database.writing() as connection:
            sqlite = connection.connection.driver_connection
            sqlite.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 1200)  # in place of 32,766
            transaction = Transaction(connection)
            for time in times:
                progress = Progress("door", NOON + time, 1, (), ())
                transaction.ledgers(["door"])["door"].take("host", progress)
            transaction.save()
    with closing(store.database):
        minutes = json.loads(counts_json(store, query(NOON, NOON + DAY, 60)))["periods"]
    assert {one["watched"] for one in minutes} == {60}


def test_a_name_is_no_formula_where_semicolons_part_the_cells(start_writer):
    writer, host = start_writer(), Host()
    host.frame(NOON, counts={"a;=1+1; b": {"in": 0, "out": 0}})
    host.stop(writer)
    assert rows(writer, NOON, NOON + 60, 60)[0][3] == "a;'=1+1; b in"


def test_a_zones_figures_are_over_the_time_that_it_was_watched(start_writer):
    writer, host = start_writer(), Host()
    host.frame(NOON + 20, enter(1), cross(1))
    host.flush(writer)  # so that a later transaction adds to this minute
    host.frame(NOON + 40, enter(2, "dog"), cross(2, "out", "dog"))
    host.frame(NOON + 70, leave(2, 30, "dog"))
    host.frame(NOON + 80, leave(1, 60))
    host.frame(NOON + 100)
    host.outbox.interrupt("door", "unplugged")
    host.frame(NOON + 180)
    host.frame(NOON + 200)
    host.stop(writer)

    minutes = periods(writer, NOON, NOON + 240, 60)
    assert [one["watched"] for one in minutes] == [40, 40, 0, 20]
    assert [one["counts"]["queue"] for one in minutes] == [
        zone(2, 1.5, 2, None, None),
        zone(0, 0.75, 2, 45, 60),
        zone(0, None, 0, None, None),
        zone(0, 0, 0, None, None),
    ]
    (hour,) = periods(writer, NOON + 1, NOON + 2, 3600)
    assert hour == {
        "start": "2026-03-02T12:00:00+00:00",
        "end": "2026-03-02T13:00:00+00:00",
        "watched": 100,
        "counts": {"line": {"in": 1, "out": 1}, "queue": zone(2, 0.9, 2, 45, 60)},
        "counts_by_class": {
            "line": {"person": {"in": 1, "out": 0}, "dog": {"in": 0, "out": 1}},
            "queue": {"person": zone(1, 0.6, 1, 60, 60), "dog": zone(1, 0.3, 1, 30, 30)},
        },
    }
    assert [",".join(row[2:]) for row in rows(writer, NOON, NOON + 240, 60)[1:]] == [
        "40.0,1,1,2,1.5,2,,",
        "40.0,0,0,0,0.75,2,45.0,60",
        "0,,,,,,,",
        "20.0,0,0,0,0.0,0,,",
    ]


def test_the_hour_that_the_clocks_repeat_is_two_periods_of_one_day(start_writer):
    writer, host = start_writer(), Host()
    start, end = at("2026-10-25T00:00+02:00"), at("2026-10-26T00:00+01:00")
    host.frame(start - 1, cross())
    host.frame(at("2026-10-25T02:30+02:00"), cross())
    host.frame(at("2026-10-25T02:30+01:00"), cross(), cross())
    host.frame(end, cross())
    host.stop(writer)
    (day,) = periods(writer, start, end, DAY, "Europe/Paris")
    assert (day["watched"], day["counts"]["line"]["in"]) == (25 * 3600, 3)
    hours = periods(writer, start, end, 3600, "Europe/Paris")
    assert [(one["start"][11:], one["counts"]["line"]["in"]) for one in hours[2:4]] == [
        ("02:00:00+02:00", 1),
        ("02:00:00+01:00", 2),
    ]
    (nepal,) = periods(writer, end, end + 1, 3600, "Asia/Kathmandu")
    assert (nepal["start"], nepal["watched"]) == ("2026-10-26T04:00:00+05:45", 45 * 60)


@pytest.mark.parametrize(
    ("name", "noon", "hours"),
    [
        ("America/New_York", "2026-03-08T12:00-04:00", 23),
        ("America/Santiago", "2026-09-06T12:00-03:00", 23),  # it has no midnight
        ("America/Havana", "2026-11-01T12:00-05:00", 25),  # and this has two
        ("Australia/Lord_Howe", "2026-04-05T12:00+10:30", 24.5),
    ],
)
def test_a_days_hours_fill_it_whatever_the_clocks_do(name, noon, hours):
    start, end = boundaries(at(noon), at(noon) + 1, DAY, ZoneInfo(name))
    assert end - start == hours * 3600
    edges = boundaries(start, end, 3600, ZoneInfo(name))
    assert (edges[0], edges[-1]) == (start, end)
    assert {b - a for a, b in pairwise(edges)} <= {1800, 3600}


def test_a_new_line_is_not_zero_before_it_was_drawn_and_its_name_stays_text(start_writer):
    writer, host, name = start_writer(), Host(), '=1+1, "café"'
    host.frame(NOON)
    host.frame(NOON + 60, counts={name: COUNTS["line"]})
    host.frame(NOON + 90, Event("cross", name, "in", 1, "@dog"), counts={name: COUNTS["line"]})
    host.stop(writer)
    first, second = periods(writer, NOON, NOON + 120, 60)
    assert (list(first["counts"]), list(second["counts"])) == (["line", "queue"], [name])
    headings, *table = rows(writer, NOON, NOON + 120, 60, with_classes=True)
    assert headings[3:7] == [f"'{name} {what}" for what in ("in", "out", "@dog in", "@dog out")]
    assert [row[3:9] for row in table] == [["", "", "", "", "0", "0"], ["1", "0", "1", "0", "", ""]]
    assert counts_csv(writer.store, query(NOON, NOON + 1, 60), False).startswith(b"\xef\xbb\xbf")
