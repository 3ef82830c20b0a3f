"""A result belongs to the settings and the model that made it, and a message to the present."""

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.models import encode

from .relay import Relay
from .support import (
    DETECT,
    LABELS,
    PHONE,
    expect_labels,
    expect_tracked,
    file,
    pick,
    press,
    saved,
    write_walk,
)

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", ["picture", "video"])
def test_a_result_of_other_settings_is_marked_and_cannot_be_saved(blank, server, tmp_path, kind):
    save = blank.get_by_role("button", name="Save JSON")
    with Relay(server) as relay:
        blank.goto(relay.url)
        pick(blank, file() if kind == "picture" else write_walk(tmp_path / "walk.mp4"))
        expect_tracked(blank)
        relay.stop()
        expect(blank.get_by_role("alert")).to_contain_text("goes on by itself")
        expect(save).to_be_enabled()
        blank.get_by_role("slider", name="Confidence").fill("0.75")
        expect(blank.get_by_text("Out of date")).to_be_visible()
        expect(blank.locator("#boxes")).to_have_css("filter", "grayscale(1)")
        expect(save).to_be_disabled()
        relay.start()
        expect(save).to_be_enabled()
        expect(blank.get_by_text("Out of date")).to_be_hidden()


def test_it_follows_new_weights_and_new_models(page, server):
    pick(page)
    expect_labels(page, LABELS)
    listing = server.client.get("/models").json()
    listing["models"][0]["sha256"] = "of other weights"
    listing["models"].append(listing["models"][0] | {"name": "new"})
    with page.expect_request(DETECT):
        page.route("**/models", lambda route: route.fulfill(json=listing))
    expect(page.locator("#model option")).to_have_text(["blobs", "odd", "new"])


def test_classes_of_one_model_do_not_show_under_another_and_stay_hidden(blank, server):
    listing = server.client.get("/models").json()
    listing["models"][1]["labels"] = [f"other {number}" for number in range(80)]
    blank.route("**/models", lambda route: route.fulfill(json=listing))
    blank.goto(server.url)
    pick(blank)
    blank.get_by_role("checkbox", name="green").click()
    expect_labels(blank, ["red", "blue"])
    blank.route("**/detect?model=odd*", lambda route: None)
    blank.get_by_role("combobox", name="Model").select_option("odd")
    expect(blank.get_by_text("Out of date")).to_be_visible()
    expect(blank.get_by_role("checkbox")).to_have_count(0)
    blank.get_by_role("combobox", name="Model").select_option("blobs")
    expect(blank.get_by_role("checkbox", name="green")).not_to_be_checked()
    expect_labels(blank, ["red", "blue"])


def test_the_current_error_is_the_one_in_view_on_a_phone(page):
    page.set_viewport_size(PHONE)
    page.context.grant_permissions([])
    pick(page)
    expect_labels(page, LABELS)
    press(page, "Use the webcam")
    expect(page.get_by_role("alert")).to_contain_text("The webcam was refused")
    page.route(DETECT, lambda route: route.fulfill(status=429, json={"detail": "it is busy"}))
    page.locator("#curl").scroll_into_view_if_needed()
    page.get_by_label("Most boxes").select_option("20")
    expect(page.get_by_role("alert")).to_contain_text("it is busy")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)


def test_save_picture_is_busy_and_then_gives_the_file_or_the_cause(blank, server, tmp_path):
    with Relay(server) as relay:
        blank.goto(relay.url)
        pick(blank)
        expect_labels(blank, LABELS)
        blank.route(DETECT, lambda route: None, times=1)
        press(blank, "Save picture")
        expect(blank.get_by_text("Saving the picture")).to_be_visible()
        press(blank, "Cancel")
        expect_labels(blank, LABELS)
        relay.stop()
        press(blank, "Save picture")
        expect(blank.locator("#error")).to_contain_text("not saved: the server was down")
        relay.start()
        assert saved(blank, "Try again", tmp_path).name == "squares-boxes.jpg"


@pytest.mark.parametrize("suffix", [".jpg", ".tiff"], ids=["shown", "unknown to browsers"])
def test_only_tiles_that_the_server_takes_are_offered(page, server, suffix):
    """Tiles of 256 pixels make 102 of this strip."""
    strip = encode(np.zeros((64, 20_800, 3), np.uint8), suffix)
    assert server.detect(strip, tile=256).status_code == 422
    page.get_by_label("Tiles").select_option("256")
    pick(page, file(f"strip{suffix}", strip))
    expect(page.locator("#count")).to_have_text("0 found")
    expect(page.get_by_label("Tiles")).to_have_value("416")
    expect(page.locator("#tile :disabled")).to_have_text(["256 pixels"])
    pick(page)
    expect(page.locator("#tile :disabled")).to_have_count(0)
