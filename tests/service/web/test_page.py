"""The page with pictures and the webcam, in Chromium."""

import io
import re

import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.conftest import ODD_LABELS
from tests.support.models import blob_picture, encode
from tools.screenshot import screenshot
from yoloserve.service.imaging.drawing import colour

from .support import (
    DETECT,
    INSECURE_HOST,
    LABELS,
    PHONE,
    PICTURE,
    assert_boxes_fit_squares,
    expect_labels,
    file,
    pick,
    press,
    run_curl,
    shown_json,
    tab_to,
)


def test_boxes_fit_at_any_window_size(page):
    pick(page)
    for size in ({"width": 1500, "height": 900}, {"width": 1000, "height": 400}, PHONE):
        page.set_viewport_size(size)
        assert_boxes_fit_squares(page)


@pytest.mark.parametrize(
    ("kind", "orientation", "turns"),
    [("jpeg", 6, 1), ("png", 8, 3), ("webp", 3, 2), ("tiff", 1, 0)],
)
def test_pictures_are_shown_upright(page, kind, orientation, turns):
    exif, data = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.rot90(PICTURE[..., ::-1], turns)).save(data, kind, exif=exif)
    pick(page, file(f"turned.{kind}", data.getvalue(), f"image/{kind}"))
    assert_boxes_fit_squares(page)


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


@pytest.mark.parametrize(
    "event",
    [
        "new DragEvent('drop', {dataTransfer: data, bubbles: true})",
        "new ClipboardEvent('paste', {clipboardData: data, bubbles: true})",
    ],
    ids=["drop", "paste"],
)
def test_drop_and_paste(page, event):
    script = f"""bytes => {{
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], "a.png", {{type: "image/png"}}));
        document.body.dispatchEvent({event});
    }}"""
    page.evaluate(script, list(encode(PICTURE)))
    expect_labels(page, LABELS)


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
    page.get_by_label("Confidence").fill("0.75")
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
    page.get_by_label("Model").select_option("odd")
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


def test_key_is_asked_for_and_never_shown(blank, keyed_server, tmp_path):
    blank.goto(keyed_server.url)
    field = blank.get_by_label("API key")
    expect(field).to_be_focused()
    pick(blank)
    field.fill("wrong \u2603")
    field.press("Enter")
    expect(blank.locator("#key-hint")).to_contain_text("not accepted")
    field.fill(keyed_server.key)
    field.press("Enter")
    expect_labels(blank, LABELS)
    expect(field).to_be_hidden()
    assert keyed_server.key not in blank.content()
    (tmp_path / "squares.png").write_bytes(encode(PICTURE))
    assert run_curl(blank, tmp_path, YOLOSERVE_API_KEY=keyed_server.key) == shown_json(blank)


def test_too_large_a_file(blank, keyed_server):
    blank.goto(keyed_server.url)
    blank.get_by_label("API key").fill(keyed_server.key)
    press(blank, "Use key")
    pick(blank, file("big.png", bytes(3 << 20)))
    # The server closes the connection, which a browser may notice before it reads the reply.
    expect(blank.get_by_role("alert")).to_contain_text(re.compile("over the limit|too large"))


def test_key_is_asked_for_when_detect_wants_one(page):
    expect(page.get_by_label("API key")).to_be_hidden()
    page.route(DETECT, lambda route: route.fulfill(status=401, json={"detail": "no key"}), times=1)
    pick(page)
    page.get_by_label("API key").fill("any")
    press(page, "Use key")
    expect_labels(page, LABELS)


@pytest.mark.parametrize(
    ("fail", "message"),
    [
        (lambda route: route.abort(), "The upload failed"),
        (lambda route: route.fulfill(status=502, body="<h1>Oops</h1>"), "answered 502"),
        (lambda route: route.fulfill(status=429, json={"detail": "it is busy"}), "it is busy"),
    ],
    ids=["down", "proxy", "busy"],
)
def test_a_failed_request_can_be_repeated(page, fail, message):
    page.route(DETECT, fail, times=1)
    pick(page)
    expect(page.get_by_role("alert")).to_contain_text(message)
    press(page, "Try again")
    expect_labels(page, LABELS)
    expect(page.get_by_role("alert")).to_be_hidden()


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


def test_behind_a_path_prefix(blank, server):
    base = f"{server.url}/vision/"

    def proxy(route):
        url = route.request.url
        if url.startswith(base):
            route.continue_(url=url.replace("/vision/", "/", 1))
        else:
            route.abort()

    blank.route(f"{server.url}/**", proxy)
    blank.goto(base)
    press(blank, "Try the sample")
    expect(blank.locator("#timing")).to_be_visible()
    expect(blank.locator("#curl")).to_contain_text(f"{base}detect?")


def test_keyboard(page):
    with page.expect_file_chooser() as chooser:
        tab_to(page, "#pick")
        page.keyboard.press("Enter")
    chooser.value.set_files([file("empty.png", encode(blob_picture())), file()])
    tab_to(page, "#gallery button:last-child")
    page.keyboard.press("Space")
    expect_labels(page, LABELS)
    tab_to(page, "#confidence")
    page.keyboard.press("End")
    expect_labels(page, [])


def test_camera_has_one_request_in_flight_and_stops(page):
    page.context.grant_permissions(["camera"])
    page.evaluate("""() => {
        const send = fetch;
        let flying = 0;
        window.most = 0;
        window.fetch = (...request) => {
            most = Math.max(most, ++flying);
            return send(...request).finally(() => flying--);
        };
    }""")
    press(page, "Use the webcam")
    for confidence in ("0.1", "0.2", "0.3"):
        with page.expect_response(f"**/detect?*confidence={confidence}"):
            page.get_by_label("Confidence").fill(confidence)
    expect(page.locator("#video")).to_be_visible()
    expect(page.locator("#timing")).to_be_visible()
    track = page.evaluate_handle("document.querySelector('video').srcObject.getTracks()[0]")
    press(page, "Stop the webcam")
    expect(page.get_by_alt_text("webcam.jpg")).to_be_visible()
    expect(page.locator("#viewer")).to_have_attribute("aria-busy", "false")
    assert track.evaluate("track => track.readyState") == "ended"
    assert page.evaluate("most") == 1


def test_camera_refused(page):
    page.context.grant_permissions([])
    press(page, "Use the webcam")
    expect(page.get_by_role("alert")).to_contain_text("The webcam was refused")


def test_camera_needs_a_secure_page(blank, server):
    blank.goto(server.url.replace("127.0.0.1", INSECURE_HOST))
    expect(blank.get_by_label("Model")).to_have_value("blobs")
    press(blank, "Use the webcam")
    expect(blank.get_by_role("alert")).to_contain_text("HTTPS")
    pick(blank)
    expect_labels(blank, LABELS)
