"""Setting cameras up on the page, in Chromium, on a server with both keys and an RTSP camera."""

import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from tests.service.video.cameras.support import PASSWORD, clip, rtsp_server, write_wide_model
from tests.support.server import Server, wait_until
from tools.cameras.rtsp import USER, Publisher
from yoloserve.service.settings import Settings
from yoloserve.service.video.addresses import for_ffmpeg
from yoloserve.service.video.cameras.config import configured_cameras
from yoloserve.service.video.cameras.written import written

from .support import (
    assert_fits_a_phone,
    assert_tab_reaches_every_control,
    click_picture,
    colour_at,
    drag,
    follow,
    press,
    unlock,
)

pytestmark = pytest.mark.slow

ADMIN = {"Authorization": "Bearer boss"}
SETTINGS = {
    "max_detections": 7,  # which the page has no control for
    "size": "768x512",  # twice the stream's
    "lines": {"sill": [384, 450, 384, 0]},
    "zones": {"mat": [100, 100, 300, 100, 300, 300, 100, 300]},
    "alerts": {"busy": {"zone": "mat", "more_than": 3}},
}


@pytest.fixture(scope="module")
def address():
    """A red square steps to and fro across the middle."""
    with rtsp_server() as host, Publisher(f"rtsp://{host}/live/stream1", clip(2, 2, 3, 3, scale=2)):
        yield f"rtsp://{USER}:{PASSWORD}@{host}/live/stream1"


@pytest.fixture(scope="module")
def shop(isolated, tmp_path_factory):
    """Its `running` can be closed, and entered again."""
    model = write_wide_model(tmp_path_factory.mktemp("setup"))
    server = Server("--model", model, "--admin-key", "boss", key="k")
    with ExitStack() as server.running:
        yield server.running.enter_context(server)


@pytest.fixture
def door(blank, shop, address):
    """The page that sets up a camera with SETTINGS."""
    put(shop, url=address, **SETTINGS)
    blank.goto(f"{shop.url}/#cameras/door/setup")
    unlock(blank, shop, "boss")
    expect(blank.locator(".box")).to_have_count(1)
    return blank


def put(shop, **settings):
    shop.client.put("/cameras/door", json=settings, headers=ADMIN).raise_for_status()


def cameras(shop):
    return {
        one["name"]: one for one in shop.client.get("/cameras", headers=ADMIN).json()["cameras"]
    }


def save(page):
    press(page, "Save")
    expect(page.locator("#changes")).to_contain_text("Saved.")


def type_in(field, text):
    field.fill(text)
    field.press("Tab")


def test_from_a_new_camera_to_its_alert_and_its_removal(blank, shop, address):
    page = blank
    page.goto(f"{shop.url}/#cameras")
    unlock(page, shop)
    press(page, "Add a camera")
    for key in ("wrong", "k", "boss"):
        page.get_by_label("Admin key", exact=True).fill(key)
        with page.expect_response(
            lambda reply, key=key: key in reply.request.headers.get("authorization", "")
        ):
            press(page, "Go on")
        if key != "boss":
            expect(page.get_by_role("alert")).to_have_text("That is not the admin key.")
    form = page.get_by_role("dialog", name="Add a camera")
    form.get_by_label("Name").fill("café-1")
    form.get_by_label("Address").fill("192.168.1.20")
    press(page, "Add")
    expect(form.get_by_role("alert")).to_contain_text("starts with rtsp://")
    form.get_by_label("Address").fill(address)
    form.get_by_label("Look only for this class").select_option("red")
    press(page, "Add")

    expect(page.locator(".box")).to_have_count(1)
    press(page, "Draw a line")
    click_picture(page, (0.5, 0.95), (0.5, 0.05))
    press(page, "Add an alert")
    type_in(page.get_by_label("Alert", exact=True), "<b>arrival")
    page.get_by_label("Which way").select_option("in")
    type_in(page.get_by_label("Line", exact=True), "<i>door")
    expect(page.get_by_label("Count only this class").locator("option")).to_have_count(2)
    page.get_by_label("Count only this class").select_option("red")
    expect(page.locator("#outlines")).to_contain_text("<i>door (not counting yet)")
    assert cameras(shop)["café-1"]["lines"] == {}
    save(page)
    expect(page.locator("#outlines")).not_to_contain_text("not counting")
    settings = cameras(shop)["café-1"]["settings"]
    assert settings["alerts"] == {
        "<b>arrival": {"line": "<i>door", "direction": "in", "cooldown": 60}
    }
    assert settings["classes"] == settings["lines"]["<i>door"]["classes"] == ["red"]

    follow(page, "Counts")
    expect(page.locator("#counts .total")).to_have_text(re.compile(r"^[1-9]\d*\sin"))
    expect(page.locator("#alert-list li")).to_have_text(
        re.compile(r"^<b>arrival red #\d+ crossed <i>door: in\d+:\d\d")
    )
    press(page, "Enlarge the picture of <b>arrival")
    wait_until(lambda: colour_at(page, 0.6, 0.45, "#alert-picture")[0] > 150, 30)
    page.keyboard.press("Escape")
    expect(page.locator("b, i")).to_have_count(0)
    assert "s3cr" not in page.evaluate(
        "JSON.stringify([localStorage, sessionStorage, [...document.all].map(one => one.value)])"
    )

    follow(page, "All cameras")
    expect(page.locator("#alert-list a")).to_have_text("café-1")
    press(page, "Add a camera")
    form.get_by_label("Name").fill("café-1")
    form.get_by_label("Address").fill("rtsp://127.0.0.1:1/other")
    press(page, "Add")
    expect(form.get_by_role("alert")).to_contain_text("There is a camera called café-1 already")
    press(page, "Cancel")
    follow(page, "café-1")
    follow(page, "Set up")
    page.once("dialog", lambda question: question.accept())
    press(page, "Remove this camera")
    expect(page).to_have_url(f"{shop.url}/#cameras")
    assert "café-1" not in cameras(shop)


def test_shapes_are_moved_by_pointer_and_keyboard_and_nothing_else_changes(door, shop):
    drag(door, "Move end 1 of sill", 0.25, 0.75)
    for key in ("Shift+ArrowRight", "ArrowDown"):
        door.get_by_role("button", name="Move mat", exact=True).press(key)
    drag(door, "Move corner 1 of mat", 0.6, 0.4)
    expect(door.get_by_role("alert")).to_contain_text("mat was put back. Its sides cross.")
    assert_tab_reaches_every_control(door)
    save(door)
    assert cameras(shop)["door"]["settings"] == SETTINGS | {
        "lines": {"sill": pytest.approx([192, 384, 384, 0], abs=2)},
        "zones": {"mat": [101, 110, 301, 110, 301, 310, 101, 310]},
    }
    assert_fits_a_phone(door)


def test_each_kind_of_rule_and_option_is_saved(door, shop):
    type_in(door.get_by_label("Zone", exact=True), "queue")
    for kind in ("longer_than", "down_for"):
        press(door, "Add an alert")
        rule = door.locator("#rule-list li").last
        rule.get_by_label("When", exact=True).select_option(kind)
        type_in(rule.get_by_label("for over"), "45")
    first = door.locator("#rule-list li").first
    first.get_by_label("Alert only for this class").select_option("blue")
    type_in(first.get_by_label("Then stay quiet"), "30")
    type_in(door.get_by_role("spinbutton", name="Confidence"), "0.4")
    type_in(door.get_by_label("Frames a second"), "8")
    save(door)
    assert cameras(shop)["door"]["settings"] == SETTINGS | {
        "confidence": 0.4,
        "fps": 8,
        "zones": {"queue": SETTINGS["zones"]["mat"]},
        "alerts": {
            "busy": {"zone": "queue", "more_than": 3, "classes": ["blue"], "cooldown": 30},
            "alert1": {"zone": "queue", "longer_than": 45},
            "alert2": {"down_for": 45},
        },
    }
    door.locator("#region-list li").last.get_by_role("button", name="Remove").click()
    save(door)
    assert list(cameras(shop)["door"]["settings"]["alerts"]) == ["alert2"]


def test_the_longest_names_fit_a_phone(blank, shop):
    name, line = "w" * 64, {"W" * 64: [0, 0, 9, 9]}
    settings = {"url": "rtsp://127.0.0.1:1/", "lines": line, "alerts": {name: {"line": "W" * 64}}}
    shop.client.put(f"/cameras/{name}", json=settings, headers=ADMIN).raise_for_status()
    blank.goto(f"{shop.url}/#cameras/{name}")
    unlock(blank, shop)
    for link in ("Counts", "Set up", "All cameras"):
        follow(blank, link)
        expect(blank.get_by_role("term").filter(has_text="W" * 64)).to_be_visible()
        assert_fits_a_phone(blank)
    shop.client.delete(f"/cameras/{name}", headers=ADMIN).raise_for_status()


def test_an_admins_copy_of_the_setting_lacks_only_the_login(door, address, tmp_path, monkeypatch):
    (file := tmp_path / "cameras.yaml").write_text(door.locator("#setting").text_content())
    monkeypatch.setenv("DOOR_LOGIN", f"{USER}:{PASSWORD}")
    camera = configured_cameras(Settings.given(cameras=file))["door"]
    assert (camera.address, written(camera)) == (for_ffmpeg(address), SETTINGS)


def test_a_refused_change_is_kept_until_it_is_discarded(door, shop):
    type_in(door.get_by_label("Line", exact=True), "step")
    door.get_by_label("New address").fill("nonsense")
    press(door, "Save")
    expect(door.get_by_role("alert")).to_contain_text(re.compile("Not saved: .*rtsp://"))
    expect(door.get_by_label("Line", exact=True)).to_have_value("step")
    press(door, "Discard")
    expect(door.get_by_label("New address")).to_have_value("")
    door.reload()
    expect(door.get_by_label("Line", exact=True)).to_have_value("sill")
    assert cameras(shop)["door"]["settings"] == SETTINGS


def test_a_drawing_outlasts_a_restart_a_reload_and_anothers_change(door, shop):
    press(door, "Draw a line")
    click_picture(door, (0.25, 0.25), (0.75, 0.25))
    press(door, "Draw a zone")
    click_picture(door, (0.5, 0.5), (0.75, 0.5))
    shop.running.close()
    expect(door.locator("#state")).to_have_text("unknown")
    shop.running.enter_context(shop)
    expect(door.locator(".box")).to_have_count(1)
    click_picture(door, (0.75, 0.75), (0.5, 0.5))
    others = {"lines": {"sill": [400, 512, 400, 0]}, "iou": 0.3}
    put(shop, **SETTINGS | others)
    door.reload()
    expect(door.locator("#setting")).to_contain_text("iou: 0.3")
    expect(door.locator("#outlines .idle > text:last-child")).to_have_text(
        ["line1 (not counting yet)", "zone1 (not counting yet)"]
    )
    follow(door, "All cameras")
    expect(door.get_by_text("unsaved changes", exact=True)).to_be_visible()
    door.go_back()
    save(door)
    settings = cameras(shop)["door"]["settings"]
    assert (settings["iou"], list(settings["zones"])) == (0.3, ["mat", "zone1"])
    assert settings["lines"] == others["lines"] | {
        "line1": pytest.approx([192, 128, 576, 128], abs=2)
    }
