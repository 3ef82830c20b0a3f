"""The chart, its CSV and the alerts, in Chromium, on a server whose store has some past days."""

import csv
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.support.server import Server
from tools.screenshot import history
from tools.shop import shop_day, store_records
from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.store.records import NewEvent, Outage, Progress

from .support import assert_fits_a_phone, assert_tab_reaches_every_control, press, saved

pytestmark = pytest.mark.slow

LINE, ZONE = "=<b>gate", "constructor"
YESTERDAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(1)


def at(hour, minute=0):
    """On a day of 25 hours."""
    return datetime(2024, 10, 27, hour, minute, tzinfo=ZoneInfo("Europe/Berlin")).timestamp()


def yard():
    """It is down from 10:30 to 12:00, and has its zone from 9:00."""

    def event(time, kind, name, direction, track, label="red", **more):
        details = {"name": name, "direction": direction, "track_id": track, "label": label}
        return NewEvent("yard", time, kind, details | more)

    yield Progress("yard", at(0), 1, (LINE,), ())
    for track, label in enumerate(["red", "red", "red", "blue"], 1):
        yield event(at(8, track), "cross", LINE, "in", track, label)
    yield Progress("yard", at(9), 5, (LINE,), (ZONE,))
    for track, minutes in ((5, 2), (6, 10)):
        yield event(at(9, 5), "enter", ZONE, "in", track)
        yield event(at(9, 5 + minutes), "exit", ZONE, "out", track, seconds=60 * minutes)
    yield event(at(10, 10), "cross", LINE, "out", 7)
    yield Outage("yard", at(10, 30), 8, "unplugged")
    yield Progress("yard", at(12), 8, (LINE,), (ZONE,))
    yield Outage("yard", at(0) + 25 * 3600, 8, "unplugged")
    for number in range(7):
        details = {"name": f"outage{number}", "rule": {"down_for": 90}}
        yield NewEvent("yard", YESTERDAY.timestamp() + number, "alert", details)


@pytest.fixture(scope="module")
def keeper(isolated, blobs, tmp_path_factory):
    store, (closed,) = tmp_path_factory.mktemp("history") / "store.db", reserve_ports(1)
    store_records(store, [*yard(), *shop_day(YESTERDAY)])
    cameras = [f"--camera={name}=rtsp://127.0.0.1:{closed}/" for name in ("yard", "door")]
    with Server("--model", blobs, "--store", store, *cameras) as running:
        yield running


@pytest.fixture
def context_options():
    return {"timezone_id": "Europe/Berlin", "locale": "en-GB"}


@pytest.fixture
def chart(blank, keeper):
    blank.goto(f"{keeper.url}/#cameras/yard?date=2024-10-27")
    blank.get_by_label("Line or zone").select_option(LINE)
    return blank


def period(page, start):
    return page.locator("#columns").get_by_role("option", name=re.compile(f"^0?{start}"))


def heights(column, selector):
    """Of its bars or its hatching, as shares of its own."""
    whole = column.bounding_box()["height"]
    parts = column.locator(selector).filter(visible=True).all()
    return pytest.approx([part.bounding_box()["height"] / whole for part in parts], abs=0.02)


def test_hours_are_the_browsers_and_an_outage_is_no_zero(chart):
    expect(chart.locator("#columns li")).to_have_count(25)
    expect(chart.locator("#totals li")).to_have_text(["4 in", "1 out", "1 h 30 min not watched"])
    for start, words, bars, gap in (
        ("8:00", "4 in · 0 out", [1, 0], []),
        ("9:00", "0 in · 0 out", [0, 0], []),
        ("10:00", "0 in · 1 out · not watched for 30 min", [0, 0.25], [0.5]),
        ("11:00", "not watched", [], [1]),
    ):
        column = period(chart, start)
        column.hover()
        expect(chart.locator("#reading")).to_have_text(re.compile(f":00: {words}$"))
        assert (heights(column, ".bar"), heights(column, ".gap")) == (bars, gap)
    chart.get_by_label("Class", exact=True).select_option("blue")
    expect(chart.locator("#totals li").first).to_have_text("1 in")
    expect(chart.locator("b")).to_have_count(0)
    assert_tab_reaches_every_control(chart)
    assert_fits_a_phone(chart)


def test_a_zones_measures_and_the_time_before_it_was_drawn(chart):
    chart.get_by_label("Line or zone").select_option(ZONE)
    for measure, words in (
        ("entries", "2 entered"),
        ("inside", "0.2 on average · 2 at most"),
        ("stay", "6 min on average · 10 min at most"),
    ):
        chart.get_by_label("Measure").select_option(measure)
        expect(period(chart, "9:00")).to_have_accessible_name(re.compile(f": {words}$"))
        expect(period(chart, "8:00")).to_have_accessible_name(re.compile(": not counted"))
        assert [heights(period(chart, "8:00"), part) for part in (".bar", ".gap")] == [[], [1]]


def test_days_are_kept_in_the_address_and_open_by_keyboard(chart):
    press(chart, "Week")
    press(chart, "Later")
    press(chart, "Earlier")
    expect(chart.locator("#columns li")).to_have_count(7)
    press(chart, "Month")
    chart.reload()
    expect(chart.locator("#columns li")).to_have_count(31)
    expect(chart.locator("#reading")).to_contain_text("27 October: 4 in · 1 out · not watched for")
    chart.locator("#columns").press("ArrowLeft")
    expect(chart.locator("#reading")).to_contain_text("26 October: not watched")
    chart.keyboard.press("Enter")
    expect(chart.get_by_label("Date")).to_have_value("2024-10-26")
    expect(chart.locator("#totals")).to_have_text("1 d not watched")


def test_the_csv_is_that_of_the_chart(chart, keeper, tmp_path):
    file = saved(chart, "Save CSV", tmp_path)
    query = {"from": "2024-10-27", "to": "2024-10-28", "every": "1h", "tz": "Europe/Berlin"}
    reply = keeper.client.get("/cameras/yard/counts", params=query | {"format": "csv"})
    assert (file.name, file.read_bytes()) == ("yard-2024-10-27.csv", reply.content)
    rows = csv.DictReader(file.read_text("utf-8-sig").splitlines())
    assert len({row["start"] for row in rows}) >= 24


def test_older_alerts_come_on_request(chart):
    names = chart.locator("#alert-list strong")
    expect(names).to_have_text([f"outage{number}" for number in range(6, 1, -1)])
    expect(chart.locator("#alert-list li").first).to_contain_text("down for over 1 min 30 s")
    press(chart, "Show older")
    expect(names).to_have_count(7)
    expect(chart.get_by_role("button", name="Show older")).to_be_hidden()


def test_the_readmes_picture(browser, keeper, tmp_path):
    history(browser, keeper.url, YESTERDAY.date(), tmp_path / "history.png")
    assert (tmp_path / "history.png").stat().st_size < 150_000
    assert Image.open(tmp_path / "history.png").width > 1000
