"""The page's view of cameras, in Chromium, on a server with a key and two MJPEG cameras."""

import json
import shlex
import subprocess
import sys
from itertools import pairwise

import pytest
from playwright.sync_api import expect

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
    PHONE,
    assert_tab_reaches_every_control,
    click_picture,
    colour_at,
    colour_under_box,
    expect_tracked,
    go_to_frame,
    only_box,
    pick,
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
    blank.goto(f"{watcher.url}/#cameras")
    unlock(blank, watcher)
    expect(blank.locator(".tag")).to_contain_text("red #")
    return blank


def test_boxes_ids_and_counts_are_live(watching, door):
    expect(watching.locator("#gallery .badge")).to_have_text(["live", "live", "down"])
    expect(watching.locator("#gallery img:visible")).to_have_count(2)
    expect(watching.locator("#counts")).to_have_text("sill0 in · 0 out")
    before, name = only_box(watching), watching.locator(".label").inner_text()
    door.picture = square(0, 3)
    expect(watching.locator("#counts")).to_have_text("sill1 in · 0 outred1 in · 0 out")
    expect(watching.locator("#events")).to_have_text(f"{name} crossed sill: in")
    assert only_box(watching)["x"] > before["x"] + before["width"] / 4
    assert colour_under_box(watching) == 0


def test_another_camera_and_one_that_is_down(watching):
    watching.get_by_title("yard").click()
    expect(watching.locator(".tag")).to_contain_text("blue #")
    assert colour_under_box(watching) == 2
    expect(watching.locator("#curl")).to_contain_text("/cameras/yard/events")
    watching.get_by_title("broken").click()
    expect(watching.get_by_role("alert")).to_contain_text("refused", ignore_case=True)
    expect(watching.locator(".box")).to_have_count(0)


def test_the_setting_of_a_drawing_is_one_that_the_server_reads(watching, tmp_path):
    press(watching, "Draw a zone")
    click_picture(watching, (0.25, 0.25), (0.75, 0.25), (0.5, 0.75), (0.25, 0.25))
    name = "café: #1"
    watching.get_by_label("Zone", exact=True).fill(name)
    watching.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(watching, "Copy setting")
    expect(watching.get_by_role("button", name="Copied")).to_be_visible()
    file = tmp_path / "cameras.yaml"
    file.write_text(watching.evaluate("navigator.clipboard.readText()"), "utf-8")
    settings = Settings.given(cameras=file, camera=["door=rtsp://127.0.0.1/stream"])
    camera = configured_cameras(settings)["door"]
    (line,), (zone,) = camera.regions.lines, camera.regions.zones
    assert (camera.size, line.name, line.points) == ((384, 256), "sill", ((192, 256), (192, 0)))
    assert (zone.name, zone.points) == (name, ((96, 64), (288, 64), (192, 192)))
    assert (line.anchor, line.classes, zone.anchor, zone.classes) == ("centre", ("0",), "feet", ())
    assert [mask.name for mask in camera.regions.masks] == ["poster"]
    assert camera.query(LABELS) == Query(confidence=0.3, class_confidence=((2, 0.5),))
    expect(watching.get_by_label("Stop counting red")).to_be_visible()
    assert_tab_reaches_every_control(watching)
    watching.set_viewport_size(PHONE)
    assert watching.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_a_line_drawn_on_a_video_counts_and_can_be_turned_round(watching, tmp_path):
    """It is here for this server's model, with which a moving square keeps its track."""
    page = watching
    pick(page, write_walk(tmp_path / "walk.mp4"))
    expect_tracked(page)
    press(page, "Draw a line")
    click_picture(page, (0.5, 0.9), (0.5, 0.1))
    expect(page.locator("#counts .muted")).to_have_text("by the end: 1 in · 0 out")
    line, arrow = (page.locator(f"#outlines {tag}").bounding_box() for tag in ("polyline", "path"))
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
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    press(page, "Remove")
    expect(page.locator("#counting")).to_be_hidden()


def test_the_copied_setting_counts_as_the_page_does(watching, tmp_path):
    """Three squares walk to the right: a faint one, one of a hidden class, and one that counts."""
    rows = [(0, 0, 0.62), (1, 1, 1), (2, 2, 1)]
    pictures = [
        blob_picture(*[(kind, 2 + at // 6, row, light) for kind, row, light in rows], scale=2)
        for at in range(12)
    ]
    page, clip = watching, write_clip(tmp_path / "three.mp4", pictures)
    pick(page, clip)
    page.get_by_label("Confidence").fill("0.75")
    page.get_by_role("checkbox", name="green").click()
    for kind, places in (
        ("line", [(0.5, 0.98), (0.5, 0.02)]),
        ("zone", [(0.1, 0.7), (0.9, 0.7), (0.9, 0.9), (0.1, 0.9), (0.1, 0.7)]),
        ("privacy mask", [(0.02, 0.02), (0.2, 0.02), (0.1, 0.2), (0.02, 0.02)]),
    ):
        press(page, f"Draw a {kind}")
        click_picture(page, *places)
    page.get_by_label("Count only this class").nth(1).select_option("blue")
    expect(page.locator("#counts dd.by-class")).to_have_text(["1 in · 0 out", "1 inside"])
    expect(page.locator("#counts dt")).to_have_text(["line1", "blue", "zone1", "blue"])
    box = only_box(page)
    dots = [dot.bounding_box() for dot in page.locator("#anchors circle").all()]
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
    settings = Settings.given(cameras=file, camera=["camera1=rtsp://127.0.0.1/stream"])
    camera, given = configured_cameras(settings)["camera1"], dict(pairwise(flags))
    assert camera.query(LABELS) == Query(confidence=0.75, classes=(0, 2))
    assert camera.options.model == "wide"
    assert camera.regions == parse_regions(
        given["--line"], given["--zone"], privacy_masks=given["--privacy-mask"]
    )


def test_a_drawn_privacy_mask_is_black_in_the_view_and_the_thumbnail(watching):
    watching.get_by_title("yard").click()
    places = [(0.75, 0.4, "#frame"), (0.75, 0.44, "[title=yard] .thumbnail")]
    wait_until(lambda: all(colour_at(watching, *place)[2] > 150 for place in places), 30)
    press(watching, "Draw a privacy mask")
    click_picture(watching, (0.6, 0.2), (0.9, 0.2), (0.9, 0.6), (0.6, 0.6), (0.6, 0.2))
    assert [colour_at(watching, *place) for place in places] == [(0, 0, 0)] * 2


def test_a_cameras_warning_is_shown(watching):
    def warn(route):
        listing = route.fetch().json()
        listing["cameras"][0]["warning"] = "It gets <b>1.2</b> frames a second."
        route.fulfill(json=listing)

    watching.route("**/cameras", warn)
    expect(watching.locator("#warning")).to_have_text("It gets <b>1.2</b> frames a second.")
    expect(watching.locator("#gallery .badge").first).to_have_text("few frames")
    watching.unroute_all(behavior="wait")


def test_the_view_outlasts_a_reload_and_a_restart_and_then_lets_go(blank, watcher):
    with Relay(watcher) as relay:
        blank.goto(relay.url)
        unlock(blank, watcher)
        press(blank, "Cameras")
        blank.reload()
        expect(blank.locator(".box")).to_have_count(1)
        relay.stop()
        expect(blank.get_by_role("alert")).to_contain_text("goes on by itself")
        expect(blank.locator(".box")).to_have_count(0)
        with blank.expect_response("**/events"):
            relay.start()
        expect(blank.locator(".box")).to_have_count(1)
        with blank.expect_event("requestfailed", lambda request: request.url.endswith("/events")):
            press(blank, "Try the sample")
        expect(blank.get_by_label("Model")).to_be_visible()


def test_a_server_with_no_cameras_says_how_to_add_one(page):
    page.goto(f"{page.url}#cameras")  # which loads no new page
    expect(page.locator("#no-picture")).to_contain_text("--camera")
