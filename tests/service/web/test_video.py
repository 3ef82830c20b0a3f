"""The page with a video file, in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests.service.video.clips import noisy, write_clip
from tests.support.models import blob_picture
from tests.support.server import wait_until

from .relay import Relay
from .support import (
    LABELS,
    click_picture,
    colour_at,
    colour_under_box,
    expect_labels,
    expect_tracked,
    file,
    go_to_frame,
    pick,
    press,
    saved,
    saved_lines,
    shell,
    unlock,
    write_walk,
)

pytestmark = pytest.mark.slow

TRACK = "**/track?*"
# Playwright's routes can only give a reply whole.
FIVE_FRAMES_AND_A_STALL = """() => {
    const send = fetch;
    window.fetch = async (address, options) => {
        const response = await send(address, options);
        if (!address.includes("/track?")) return response;
        const lines = (await response.text()).split("\\n").slice(0, 5);
        const start = (stream) => {
            window.stalled = stream;
            stream.enqueue(new TextEncoder().encode(lines.join("\\n") + "\\n"));
            options.signal.onabort = () => stream.error(options.signal.reason);
        };
        return new Response(new ReadableStream({ start }));
    };
}"""


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    return write_walk(tmp_path_factory.mktemp("clips") / "a walk.mp4")


def test_it_plays_with_ids_and_the_command_gives_what_is_saved(blank, keyed_server, walk, tmp_path):
    blank.goto(keyed_server.url)
    unlock(blank, keyed_server)
    pick(blank, walk)
    expect(blank.locator("#clock")).to_have_text("0:01.1 / 0:01.1")
    expect(blank.locator("#play")).to_have_text("Play")
    expect(blank.locator(".tag")).to_contain_text("red #2")
    lines = saved(blank, "Save JSON", tmp_path).read_text().splitlines()
    command = blank.locator("#curl").text_content()
    posted = shell(command, walk.parent, YOLOSERVE_API_KEY=keyed_server.key).splitlines()
    assert list(map(json.loads, lines)) == list(map(json.loads, posted))
    assert len(lines) == 12


@pytest.mark.parametrize(("name", "start"), [("a.mp4", 0), ("a.mp4", 5), ("a.mkv", 5)])
def test_each_frames_box_lies_on_its_object(page, tmp_path, name, start):
    """The frames come at uneven times, some faster than the header's rate. The file's own clock
    need not begin at 0."""
    times = [start + time for time in (0, 0.04, 0.08, 0.5, 0.54, 1)]
    pictures = [blob_picture((index % 3, index, 1), scale=2) for index in range(6)]
    pick(page, write_clip(tmp_path / name, pictures, times))
    expect_tracked(page)
    for index in (3, 0, 5, 1, 4, 2):
        go_to_frame(page, index + 1)
        wait_until(lambda index=index: colour_under_box(page) == index % 3, 30)


def test_the_slider_stops_a_playing_video_before_it_seeks(page, tmp_path):
    """Or it may run on to the next frame, which is rare and cannot be forced."""
    pictures = [blob_picture((index, index, 1), scale=2) for index in range(3)]
    pick(page, write_clip(tmp_path / "a.mp4", pictures, [0, 600, 1200]))
    expect_tracked(page)
    page.wait_for_function("() => !video.paused")
    slide = """slider => {
        slider.value = 2;
        slider.dispatchEvent(new Event("input"));
        return {paused: video.paused, seconds: Math.round(video.currentTime)};
    }"""
    assert page.get_by_role("slider", name="Frame").evaluate(slide) == {
        "paused": True,
        "seconds": 600,
    }


def test_a_paused_frame_shows_whatever_the_browser_paints_of_the_video(page, tmp_path):
    """Chromium's stale paint is rare and cannot be forced, so the video is made invisible."""
    pictures = [blob_picture((index, index, 1), scale=2) for index in range(3)]
    pick(page, write_clip(tmp_path / "a.mp4", pictures, [0, 60, 120]))
    expect_tracked(page)
    page.locator("#video").evaluate("video => video.style.opacity = 0")
    go_to_frame(page, 2)
    wait_until(lambda: colour_under_box(page) == 1, 30)
    press(page, "Play")
    wait_until(lambda: colour_under_box(page) is None, 30)


def test_a_zone_is_drawn_by_keyboard(page, walk):
    pick(page, walk)
    expect_tracked(page)
    page.get_by_role("button", name="Draw a zone").press("Enter")
    page.keyboard.press("Space")
    for arrow, times in (("ArrowRight", 26), ("ArrowUp", 20), ("ArrowLeft", 25)):
        for _ in range(times):
            page.keyboard.press(arrow)
        page.keyboard.press("Space")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Draw a zone")).to_be_focused()
    expect(page.locator("#setting")).to_have_text(
        "--confidence 0.25 --zone zone1=192,128,384,128,384,26,192,26:anchor=feet"
    )
    page.get_by_label("The point that counts").select_option("centre")
    expect(page.locator("#events")).to_have_text("red #2 entered zone1")
    expect(page.locator("#counts dd.total")).to_have_text("1 inside")


def test_a_file_that_browsers_cannot_play_shows_its_boxes(page, tmp_path):
    pick(page, write_walk(tmp_path / "old.avi", codec="mpeg4"))
    expect(page.locator("#note")).to_contain_text("yoloserve track old.avi --save")
    expect(page.locator("#clock")).to_have_text("0:01.1 / 0:01.1")
    expect(page.locator(".tag")).to_contain_text("red #2")


def test_a_bad_file_says_why_and_a_cut_one_keeps_its_good_frames(page, tmp_path):
    (tmp_path / "notes.mp4").write_text("words")
    pick(page, tmp_path / "notes.mp4")
    expect(page.get_by_role("alert")).to_contain_text("notes.mp4: ")
    cut = write_clip(tmp_path / "cut.mp4", noisy(20), movflags="faststart")
    cut.write_bytes(cut.read_bytes()[: cut.stat().st_size // 2])
    pick(page, cut)
    expect(page.get_by_role("alert")).to_contain_text("cut short")
    *frames, end = saved_lines(page, tmp_path)
    assert 5 < len(frames) < 12 and "cut short" in end["error"]


def test_it_can_be_cancelled_and_outlasts_a_restart(blank, server, walk):
    with Relay(server) as relay:
        blank.goto(relay.url)
        blank.route(TRACK, lambda route: None, times=1)
        with blank.expect_request(TRACK):
            pick(blank, walk)
        press(blank, "Cancel")
        relay.stop()
        press(blank, "Try again")
        expect(blank.get_by_role("alert")).to_contain_text("goes on by itself")
        relay.start()
        expect_tracked(blank)


@pytest.mark.parametrize("cause", ["Cancelled", "The server was lost"])
def test_counts_and_json_that_stop_early_are_marked_as_partial(page, walk, tmp_path, cause):
    pick(page, walk)
    expect_tracked(page)
    page.evaluate(FIVE_FRAMES_AND_A_STALL)
    press(page, "Draw a line")
    click_picture(page, (0.5, 0.9), (0.5, 0.1))
    expect(page.locator("#busy-text")).to_have_text("Tracking frame 5…")
    if cause == "Cancelled":
        press(page, "Cancel")
    else:
        page.route("**/models", lambda route: route.abort())
        page.evaluate("stalled.error(new TypeError())")
    expect(page.locator("#warning")).to_have_text("Partial: tracking stopped at frame 5.")
    expect(page.locator("#counting")).to_contain_text("Counts (partial)")
    expect(page.locator("#counts .muted")).to_have_text("by frame 5: 0 in · 0 out")
    assert saved(page, "Save JSON", tmp_path).name == "a walk-partial.jsonl"
    assert saved_lines(page, tmp_path)[5:] == [{"error": f"{cause}.", "partial": True}]


def test_the_pen_takes_no_zone_that_the_server_would_refuse(page, walk):
    pick(page, walk)
    expect_tracked(page)
    press(page, "Draw a zone")
    click_picture(page, (0.1, 0.1), (0.33, 0.33), (0.8, 0.8))
    press(page, "Finish")
    expect(page.get_by_role("alert")).to_contain_text("its corners lie on one line")
    click_picture(page, (0.8, 0.1), (0.1, 0.9))
    press(page, "Finish")
    expect(page.get_by_role("alert")).to_contain_text("Its sides cross")
    expect(page.locator("#regions")).to_be_hidden()
    expect(page.locator(".box")).to_have_count(1)
    press(page, "Undo")
    press(page, "Finish")
    expect(page.locator("#counts dt")).to_have_text("zone1")


def test_masks_hide_objects_and_a_privacy_mask_hides_the_picture_too(page, walk):
    pick(page, walk)
    expect_tracked(page)
    for kind, left, right in (("mask", 0.3, 0.5), ("privacy mask", 0.5, 0.7)):
        press(page, f"Draw a {kind}")
        click_picture(page, (left, 0.2), (right, 0.2), (right, 0.6), (left, 0.6), (left, 0.2))
    expect_tracked(page)
    for number, across, is_red in ((1, 0.42, True), (12, 0.58, False)):
        go_to_frame(page, number)
        expect(page.locator(".box")).to_have_count(0)
        wait_until(lambda at=across, red=is_red: (colour_at(page, at, 0.4)[0] > 100) == red, 30)
    assert colour_at(page, 0.58, 0.4) == (0, 0, 0)


def test_videos_and_pictures_are_opened_together(page, walk):
    pick(page, file("walk.mp4", walk.read_bytes(), "video/mp4"), file())
    expect(page.locator("#gallery .badge")).to_have_text(["video", "3 found"])
    press(page, "Draw a line")
    click_picture(page, (0.5, 0.9), (0.5, 0.1))
    page.get_by_title("squares.png").click()
    expect_labels(page, LABELS)
    expect(page.locator("#regions")).to_be_hidden()
    page.get_by_title("walk.mp4").click()
    expect(page.locator(".tag")).to_contain_text("red #2")
    expect(page.locator("#counts dt")).to_have_text("line1")
