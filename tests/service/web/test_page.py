"""What the page shows for a picture, in Chromium."""

import json
import mimetypes
import re

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from tests.conftest import ODD_LABELS
from tests.support.models import blob_picture, encode
from tools.screenshot import screenshot
from yoloserve.service.imaging.nms import area, intersection
from yoloserve.service.imaging.pen import colour

from .support import (
    DETECT,
    DISGUISED,
    LABELS,
    PHONE,
    PICTURE,
    assert_boxes_fit_squares,
    expect_labels,
    file,
    paste,
    pick,
    places,
    press,
    resize,
    run_curl,
    saved,
    shown_json,
)

pytestmark = pytest.mark.slow


def test_boxes_fit_at_any_window_size(page):
    pick(page)
    for size in ({"width": 1500, "height": 900}, {"width": 1000, "height": 400}, PHONE):
        resize(page, size)
        assert_boxes_fit_squares(page)


@pytest.mark.parametrize("name", DISGUISED)
def test_the_picture_shown_is_the_one_that_the_server_saw(page, name):
    pick(page, file(name, DISGUISED[name], mimetypes.guess_type(name)[0]))
    assert_boxes_fit_squares(page)


def test_tiles_find_what_is_small_and_the_command_follows(page, tmp_path):
    picture = np.zeros((1024, 1536, 3), np.uint8)
    picture[270:400, 280:400, 1] = 255
    (tmp_path / "large.png").write_bytes(encode(picture))
    pick(page, tmp_path / "large.png")
    expect(page.locator("#hint")).to_contain_text(re.compile("Nothing found.*Tiles find smaller"))
    page.get_by_label("Tiles").select_option("416")
    expect(page.locator("#detections .label").first).to_have_text("green")
    expect(page.locator("#curl")).to_contain_text("&tile=416")
    assert run_curl(page, tmp_path) == shown_json(page)


def test_a_crowd_says_that_there_are_more_and_its_labels_can_be_read(page):
    page.get_by_label("Tiles").select_option("256")
    pick(page, file("red.png", encode(np.full((1024, 1536, 3), (0, 0, 255), np.uint8))))
    expect(page.locator("#count")).to_have_text("more than 300 found")
    page.get_by_label("Most boxes").select_option("1000")
    expect(page.locator("#count")).to_have_text(re.compile(r"^[3-9]\d\d found"))
    for size in ({"width": 1280, "height": 900}, PHONE):
        resize(page, size)
        tags = rectangles(page, ".tag")
        assert len(tags) > 20
        assert np.count_nonzero(intersection(tags[:, None], tags)) == len(tags)  # each with itself
        (frame,) = rectangles(page, "#picture")
        assert intersection(tags, frame) == pytest.approx(area(tags), rel=0.01)
        missing = page.locator(".box").count() - len(tags)
        expect(page.locator("#crowded")).to_contain_text(f"No room for {missing} of")
    unlabelled = "#boxes > :has(.crowded-out) .box"
    page.locator(unlabelled).first.hover(force=True)
    expect(page.locator(".pointed .tag")).to_be_visible()
    page.mouse.move(0, 0)
    expect(page.locator(".pointed")).to_have_count(0)
    box, browser = places(page, unlabelled)[0], page.context.new_cdp_session(page)
    finger = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    for kind, fingers in (("touchStart", [finger]), ("touchEnd", [])):
        browser.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    expect(page.locator(".pointed .tag")).to_be_visible()


def rectangles(page, selector):
    boxes = (box.values() for box in places(page, selector))
    return np.array([(x, y, x + width, y + height) for x, y, width, height in boxes])


def test_one_click_hides_a_class_and_one_shows_it_alone(page):
    pick(page)
    page.get_by_role("checkbox", name="green").click()
    expect_labels(page, ["red", "blue"])
    press(page, "Show only green")
    expect_labels(page, ["green"])
    page.get_by_role("checkbox", name="green").click()
    expect_labels(page, [])


def test_of_many_classes_those_found_are_listed(blank, server, tmp_path):
    listing = server.client.get("/models").json()
    listing["models"][0]["labels"] += [f"other {number}" for number in range(77)]
    blank.route("**/models", lambda route: route.fulfill(json=listing))
    blank.goto(server.url)
    (tmp_path / "squares.png").write_bytes(encode(PICTURE))
    pick(blank, tmp_path / "squares.png")
    expect(blank.get_by_role("checkbox")).to_have_count(3)
    blank.get_by_role("checkbox", name="green").click()
    expect_labels(blank, ["red", "blue"])
    expect(blank.locator("#curl")).to_contain_text("&class_confidence=green:1'")
    assert run_curl(blank, tmp_path) == shown_json(blank)
    blank.get_by_label("Find a class").fill("OTHER 7")
    expect(blank.get_by_role("checkbox")).to_have_count(8)
    blank.get_by_label("Find a class").fill("")
    press(blank, "List all")
    expect(blank.get_by_role("checkbox")).to_have_count(80)


def test_a_class_marked_dont_show_stays_hidden(blank, server):
    listing = server.client.get("/models").json()
    listing["models"][0]["labels"][0] = "dont_show red"
    blank.route("**/models", lambda route: route.fulfill(json=listing))
    blank.goto(server.url)
    blank.get_by_role("checkbox", name="green").click()
    expect(blank.get_by_role("checkbox")).to_have_count(2)
    expect(blank.locator("#curl")).to_contain_text("&classes=blue'")


def test_picture_and_json_can_be_saved(page, tmp_path):
    pick(page)
    press(page, "Show only red")
    expect_labels(page, ["red"])
    reply, picture = (saved(page, f"Save {what}", tmp_path) for what in ("JSON", "picture"))
    assert (reply.name, picture.name) == ("squares.json", "squares-boxes.jpg")
    assert json.loads(reply.read_text()) == shown_json(page)
    changed = cv2.absdiff(cv2.imread(str(picture)), PICTURE).max(axis=2) > 40
    assert changed[:128, :128].mean() > 0.05  # the red square has its box and label
    assert changed[384:, 256:384].mean() < 0.02  # the blue one is hidden


def test_the_command_works_with_no_file_of_the_users(page, tmp_path):
    first = run_curl(page, tmp_path)
    press(page, "Try the sample")
    expect(page.locator("#timing")).to_be_visible()
    assert run_curl(page, tmp_path) == shown_json(page) == first
    paste(page, encode(PICTURE))
    expect_labels(page, LABELS)
    saved(page, "Save image.png", tmp_path)
    assert run_curl(page, tmp_path) == shown_json(page)


def test_result_has_the_servers_colours_and_timing(page):
    with page.expect_response(DETECT) as answer:
        pick(page)
    expect_labels(page, LABELS)
    stages = dict(re.findall(r"(\w+);dur=([\d.]+)", answer.value.headers["server-timing"]))
    names, times = (page.locator(f"#timing {tag}").all_text_contents() for tag in ("dt", "dd"))
    shown = {name: float(time.removesuffix(" ms")) for name, time in zip(names, times, strict=True)}
    assert len(shown) == len(stages) + 2 and "network" not in " ".join(shown).lower()
    assert shown["Running the model"] == pytest.approx(float(stages["network"]), abs=0.06)
    assert shown.pop("Round trip") == pytest.approx(sum(shown.values()), abs=0.4)
    for class_id, box in enumerate(page.locator(".box").all()[::-1]):
        expect(box).to_have_css("outline-color", f"rgb{colour(class_id)}")


def test_a_bad_file_among_several_fails_alone(page):
    pick(page, file(), file("notes.png", b"words"), file("b.png", encode(blob_picture((2, 1, 1)))))
    expect(page.locator("#gallery .badge")).to_have_text(["3 found", "failed", "1 found"])
    expect_labels(page, LABELS)
    page.get_by_title("notes.png").click()
    expect(page.get_by_role("alert")).to_contain_text("notes.png: not an image")
    expect_labels(page, [])
    page.get_by_title("b.png").click()
    expect_labels(page, ["blue"])
    expect(page.get_by_role("alert")).to_be_hidden()


def test_filters(page):
    pick(page)
    page.get_by_role("slider", name="Confidence").fill("0.75")
    expect_labels(page, ["red", "green"])
    press(page, "Show only green")
    expect_labels(page, ["green"])
    expect(page.locator("#curl")).to_contain_text("model=blobs&confidence=0.75&classes=green")
    press(page, "Show all")
    expect_labels(page, ["red", "green"])


def test_labels_and_names_stay_text_and_fit_a_phone(page):
    name = f"<b>{'long' * 30}<img src=x>.png"
    page.set_viewport_size(PHONE)
    pick(page, file(name), file(name, b"words"))
    page.get_by_role("combobox", name="Model").select_option("odd")
    expect_labels(page, ODD_LABELS)
    for summary in page.locator("summary").all():
        summary.click()
    press(page, f"Show only {ODD_LABELS[1]}")
    expect_labels(page, ODD_LABELS[1:2])
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    page.locator("#gallery button").last.click()
    expect(page.get_by_role("alert")).to_contain_text(name)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    expect(page.locator("b, img[src=x]")).to_have_count(0)


def test_curl_command_gives_the_same_json(page, tmp_path):
    name = """it's "a", b;type=c $HOME `pwd` \u00e9.png"""
    (tmp_path / name).write_bytes(encode(PICTURE))
    pick(page, file(name))
    expect_labels(page, LABELS)
    assert run_curl(page, tmp_path) == shown_json(page)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(page, "Copy command")
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == page.locator("#curl").text_content()


def test_fallback_notice(page, server):
    expect(page.locator("#notice")).to_be_hidden()
    listing = server.client.get("/models").json() | {"notice": "Using the <b>built-in</b> model."}
    page.route("**/models", lambda route: route.fulfill(json=listing))
    page.reload()
    expect(page.locator("#notice")).to_be_visible()
    expect(page.locator("#notice")).to_have_text(listing["notice"])


def test_sample_explains_itself_to_another_model(page):
    press(page, "Try the sample")
    expect(page.locator("#hint")).to_contain_text("The sample is for models")
    expect(page.get_by_alt_text("sample.jpg")).to_be_visible()


def test_screenshot_needs_boxes(browser, server, tmp_path):
    with pytest.raises(SystemExit, match="Nothing was found"):
        screenshot(browser, server.url, tmp_path / "page.png")
