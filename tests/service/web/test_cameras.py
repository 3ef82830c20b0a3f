"""The page's view of cameras, in Chromium, on a server with a key and two MJPEG cameras."""

import json
import re
import shlex
import subprocess
import sys
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from tests.service.server.cameras.admin import bearer
from tests.service.video.cameras.support import mjpeg_camera, write_wide_model
from tests.service.video.clips import write_clip
from tests.support.models import blob_picture
from tests.support.server import Server, wait_until
from yoloserve.service.query import Query
from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.settings import Settings
from yoloserve.service.video.cameras.config import configured_cameras
from yoloserve.service.video.regions import parse_regions

from .relay import Relay
from .support import (
    LABELS,
    assert_fits_a_phone,
    assert_tab_reaches_every_control,
    click_picture,
    colour_at,
    colour_under_box,
    drag,
    expect_tracked,
    follow,
    go_to_frame,
    only_box,
    pick,
    places,
    press,
    saved_lines,
    unlock,
    write_walk,
)

pytestmark = pytest.mark.slow

CAMERAS = """
cameras:
  door:
    url: "{door}"
    confidence: 0.3
    class_confidence: {{blue: 0.5}}
    lines: {{sill: {{points: [192, 256, 192, 0], classes: [0]}}}}
    masks: {{poster: [0, 0, 20, 0, 0, 20]}}
  yard: "{yard}"
  broken: "http://127.0.0.1:{closed}/video"
"""
CLOCK = re.compile(r"^\d+:\d\d:\d\d")


def square(kind, column):
    return blob_picture((kind, column, 1), scale=2)


@pytest.fixture(scope="module")
def door():
    with mjpeg_camera(square(0, 2), fps=5) as camera:
        yield camera


@pytest.fixture(scope="module")
def watcher(isolated, door, tmp_path_factory):
    folder, (closed,) = tmp_path_factory.mktemp("cameras"), reserve_ports(1)
    settings = folder / "cameras.yaml"
    with mjpeg_camera(square(2, 4), fps=5) as yard:
        settings.write_text(CAMERAS.format(door=door.url, yard=yard.url, closed=closed))
        with Server("--model", write_wide_model(folder), "--cameras", settings, key="k") as running:
            yield running


@pytest.fixture
def watching(blank, watcher):
    blank.goto(f"{watcher.url}/#cameras/door")
    unlock(blank, watcher)
    expect(blank.locator(".tag")).to_contain_text("red #")
    return blank


def crossings(watcher):
    """In and out at the door so far."""
    listing = watcher.client.get("/cameras", headers=bearer(watcher.key)).json()
    counted = listing["cameras"][0]["counts"]["sill"]
    return counted["in"], counted["out"]


def test_boxes_ids_and_counts_are_live(watching, watcher, door):
    came, went = crossings(watcher)
    expect(watching.locator("#counts .total")).to_have_text(f"{came} in · {went} out")
    before, name = only_box(watching), watching.locator(".label").inner_text()
    door.picture = square(0, 3)
    after = f"{came + 1} in · {went} out"
    expect(watching.locator("#counts dd")).to_have_text([after, f"red: {after}", f"total: {after}"])
    expect(watching.locator("#events span")).to_have_text(f"{name} crossed sill: in")
    expect(watching.locator("#events time")).to_have_text(CLOCK)
    assert only_box(watching)["x"] > before["x"] + before["width"] / 4
    wait_until(lambda: colour_under_box(watching) == 0, 30)


def open_camera(page, name, tab=None):
    follow(page, "Cameras")
    page.get_by_role("heading", name=name).click()
    if tab:
        follow(page, tab)


def test_all_cameras_at_a_glance(watching, watcher):
    came, went = crossings(watcher)
    follow(watching, "All cameras")
    tiles = watching.locator("#tiles")
    expect(tiles.locator("[data-state]")).to_have_text(["live", "live", "down"])
    expect(tiles.locator(".stamp")).to_have_text([CLOCK, CLOCK, "No picture"])
    expect(tiles.locator("img:visible")).to_have_count(2)
    expect(tiles.locator("dl").first).to_have_text(re.compile(rf"sill{came}\sin · {went}\sout"))
    expect(tiles.locator(".trouble").last).to_contain_text("refused", ignore_case=True)
    expect(watching.locator("#overview")).to_contain_text("start the server with --admin-key")
    expect(watching.get_by_role("button", name="Add a camera")).to_be_hidden()
    assert_tab_reaches_every_control(watching)
    assert_fits_a_phone(watching)


def test_the_chosen_camera_is_in_the_address(watching):
    open_camera(watching, "yard")
    watching.reload()
    expect(watching.locator(".tag")).to_contain_text("blue #")
    wait_until(lambda: colour_under_box(watching) == 2, 30)
    expect(watching.locator("#curl")).to_contain_text("/cameras/yard/events")
    open_camera(watching, "broken")
    expect(watching.locator("#warning")).to_contain_text("refused", ignore_case=True)
    expect(watching.locator(".box")).to_have_count(0)
    watching.go_back()
    watching.go_back()
    expect(watching).to_have_title("yard · yoloserve")
    watching.goto(watching.url.replace("yard", "<b>gone%"))
    expect(watching.locator("#missing")).to_contain_text("There is no camera called")


def test_a_phone_shows_the_picture_and_the_counts_together(watching):
    assert_fits_a_phone(watching)
    for tab in ("Set up", "Counts"):
        follow(watching, tab)
        for part in ("#frame", "#counts"):
            expect(watching.locator(part)).to_be_in_viewport(ratio=0.99)


def test_two_copied_settings_make_a_file_that_the_server_reads(
    watching, door, tmp_path, monkeypatch
):
    open_camera(watching, "yard", "Set up")
    expect(watching.locator("#setting-use")).to_contain_text("Set YARD_URL to")
    yard = watching.locator("#setting").text_content()
    open_camera(watching, "door", "Set up")
    press(watching, "Draw a zone")
    click_picture(watching, (0.25, 0.25), (0.75, 0.25), (0.5, 0.75), (0.25, 0.25))
    name = "café: #1"
    watching.get_by_label("Zone", exact=True).fill(name)
    watching.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(watching, "Copy setting")
    expect(watching.get_by_role("button", name="Copied")).to_be_visible()
    file = tmp_path / "cameras.yaml"
    file.write_text(yard + watching.evaluate("navigator.clipboard.readText()"), "utf-8")
    monkeypatch.setenv("YARD_URL", "rtsp://127.0.0.1/yard")
    monkeypatch.setenv("DOOR_URL", door.url)
    other, camera = configured_cameras(Settings.given(cameras=file)).values()
    assert (other.address, camera.address) == ("rtsp://127.0.0.1/yard", door.url)
    expect(watching.locator("#changes")).to_contain_text("This server has no --admin-key")
    (line,), (zone,) = camera.regions.lines, camera.regions.zones
    assert (camera.size, line.name, line.points) == ((384, 256), "sill", ((192, 256), (192, 0)))
    assert (zone.name, zone.points) == (name, ((96, 64), (288, 64), (192, 192)))
    assert (line.anchor, line.classes, zone.anchor, zone.classes) == ("centre", ("0",), "feet", ())
    assert [mask.name for mask in camera.regions.masks] == ["poster"]
    assert camera.query(LABELS) == Query(confidence=0.3, class_confidence=((2, 0.5),))
    expect(watching.get_by_label("Stop counting red")).to_be_visible()
    assert_tab_reaches_every_control(watching)
    assert_fits_a_phone(watching)


def test_a_line_drawn_on_a_video_counts_and_can_be_turned_round(watching, tmp_path):
    """It is here for this server's model, with which a moving square keeps its track."""
    page = watching
    pick(page, write_walk(tmp_path / "walk.mp4"))
    expect_tracked(page)
    press(page, "Draw a line")
    click_picture(page, (0.5, 0.9), (0.5, 0.1))
    expect(page.locator("#counts .muted")).to_have_text("by the end: 1 in · 0 out")
    line, arrow = places(page, "#outlines polyline", "#outlines path")
    assert arrow["x"] + arrow["width"] > line["x"] + 20  # it points the way that the square went
    page.get_by_label("Line", exact=True).fill("<b>the door")
    press(page, "Swap in and out")
    expect(page.locator("#events")).to_have_text("red #1 crossed <b>the door: out")
    *_, flag, value = shlex.split(page.locator("#setting").text_content())
    name, numbers = value.split("=")
    assert (flag, name) == ("--line", "<b>the door")
    assert json.loads(f"[{numbers}]") == pytest.approx([192, 26, 192, 230], abs=1)
    go_to_frame(page, 2)
    expect(page.locator("#counts dd").first).to_have_text("0 in · 0 out")
    assert_tab_reaches_every_control(page)
    drag(page, "Move <b>the door", 0.9, 0.5)
    expect(page.locator("#counts .muted")).to_have_text("by the end: 0 in · 0 out")
    assert_fits_a_phone(page)
    page.evaluate("scrollTo(0, 0)")
    for part in ("#frame", "#counts"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    press(page, "Remove")
    expect(page.locator("#counting")).to_be_hidden()


def test_the_copied_setting_counts_as_the_page_does(watching, tmp_path, monkeypatch):
    """Three squares walk to the right: a faint one, one of a hidden class, and one that counts."""
    rows = [(0, 0, 0.62), (1, 1, 1), (2, 2, 1)]
    pictures = [
        blob_picture(*[(kind, 2 + at // 6, row, light) for kind, row, light in rows], scale=2)
        for at in range(12)
    ]
    page, clip = watching, write_clip(tmp_path / "three.mp4", pictures)
    pick(page, clip)
    page.get_by_role("slider", name="Confidence").fill("0.75")
    page.get_by_role("checkbox", name="green").click()
    for kind, points in (
        ("line", [(0.5, 0.98), (0.5, 0.02)]),
        ("zone", [(0.1, 0.7), (0.9, 0.7), (0.9, 0.9), (0.1, 0.9), (0.1, 0.7)]),
        ("privacy mask", [(0.02, 0.02), (0.2, 0.02), (0.1, 0.2), (0.02, 0.02)]),
    ):
        press(page, f"Draw a {kind}")
        click_picture(page, *points)
    page.get_by_label("Count only this class").nth(1).select_option("blue")
    expect(page.locator("#counts dd.by-class")).to_have_text(
        ["blue: 1 in · 0 out", "blue: 1 inside"]
    )
    expect(page.locator("#counts dt")).to_have_text(["line1", "zone1"])
    box, *dots = places(page, ".box", "#anchors circle")
    assert [(dot["y"] + dot["height"] / 2 - box["y"]) / box["height"] for dot in dots] == (
        pytest.approx([0.5, 1], abs=0.02)
    )

    flags = shlex.split(page.locator("#setting").text_content())
    command = ["track", clip, "--model", write_wide_model(tmp_path), "--json", *flags]
    printed = subprocess.check_output([sys.executable, "-m", "yoloserve.service.cli", *command])
    counted = [json.loads(line)["counts_by_class"] for line in printed.splitlines()]
    assert counted == [frame["counts_by_class"] for frame in saved_lines(page, tmp_path)]

    page.get_by_label("What the setting is for").select_option("camera")
    (file := tmp_path / "cameras.yaml").write_text(page.locator("#setting").text_content())
    monkeypatch.setenv("THREE_URL", "rtsp://127.0.0.1/stream")
    camera, given = configured_cameras(Settings.given(cameras=file))["three"], dict(pairwise(flags))
    assert camera.query(LABELS) == Query(confidence=0.75, classes=(0, 2))
    assert camera.options.model == "wide"
    assert camera.regions == parse_regions(
        given["--line"], given["--zone"], privacy_masks=given["--privacy-mask"]
    )


def test_a_drawn_privacy_mask_is_black_in_the_view_and_the_thumbnail(watching):
    thumbnail = "#tiles li:nth-child(2) .thumbnail"
    follow(watching, "All cameras")
    wait_until(lambda: colour_at(watching, 0.68, 0.45, thumbnail)[2] > 150, 30)
    open_camera(watching, "yard", "Set up")
    wait_until(lambda: colour_at(watching, 0.7, 0.47)[2] > 150, 30)
    press(watching, "Draw a privacy mask")
    click_picture(watching, (0.6, 0.2), (0.9, 0.2), (0.9, 0.6), (0.6, 0.6), (0.6, 0.2))
    assert colour_at(watching, 0.7, 0.47) == (0, 0, 0)
    follow(watching, "All cameras")
    expect(watching.locator(f"{thumbnail} img")).to_be_visible()
    assert colour_at(watching, 0.68, 0.45, thumbnail) == (0, 0, 0)


def test_the_servers_warnings_are_shown(watching):
    def warn(route):
        listing = route.fetch().json()
        listing["cameras"][0]["warning"] = "It gets <b>1.2</b> frames a second."
        listing["store"] = {"state": "away", "waiting": 12, "error": "the disk is full"}
        route.fulfill(json=listing)

    watching.route("**/cameras", warn)
    expect(watching.locator("#warning")).to_have_text("It gets <b>1.2</b> frames a second.")
    expect(watching.locator("#state")).to_have_text("few frames")
    expect(watching.locator("#store-away")).to_contain_text("12 events wait. Cause: the disk is")
    watching.unroute_all(behavior="wait")


def test_only_what_is_true_now_is_shown_while_the_server_is_away(blank, watcher, door):
    with Relay(watcher) as relay:
        blank.goto(relay.url)
        unlock(blank, watcher)
        door.picture = square(0, 3)
        open_camera(blank, "door")
        expect(blank.locator(".box")).to_have_count(1)
        expect(blank.locator("#stamp")).to_have_text(re.compile(r"^Picture: \d+:\d\d:\d\d"))
        door.picture = square(0, 2)
        expect(blank.locator("#events")).to_contain_text("crossed sill: out")
        relay.stop()
        expect(blank.get_by_role("alert")).to_contain_text("goes on by itself")
        expect(blank.locator("#state")).to_have_text("unknown")
        expect(blank.locator("#stamp")).to_contain_text("Last picture: ")
        expect(blank.locator(".box, #events li")).to_have_count(0)
        expect(blank.locator("#counts dd")).to_have_text("…")
        follow(blank, "All cameras")
        expect(blank.locator("#tiles [data-state]")).to_have_text(["unknown"] * 3)
        blank.go_back()
        with blank.expect_response("**/events"):
            relay.start()
        expect(blank.locator(".box")).to_have_count(1)
        with blank.expect_event("requestfailed", lambda request: request.url.endswith("/events")):
            follow(blank, "Detect")
        expect(blank.get_by_role("combobox", name="Model")).to_be_visible()


def test_a_server_that_hangs_is_not_shown_as_live(watching):
    watching.clock.install()
    with watching.expect_response("**/cameras"):
        watching.reload()
    expect(watching.locator("#state")).to_have_text("live")
    held = []
    watching.route("**/cameras", lambda route: held.append(route))
    wait_until(lambda: watching.title() and held)  # handlers run only during a call to the page
    watching.clock.fast_forward(8000)
    expect(watching.locator("#state")).to_have_text("unknown", timeout=3000)


def test_a_server_with_no_cameras_says_how_to_add_one(page):
    page.goto(f"{page.url}#cameras")  # which loads no new page
    expect(page.locator("#no-cameras")).to_contain_text("--camera")
