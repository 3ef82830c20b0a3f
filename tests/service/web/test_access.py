"""The ways to reach and work the page, in Chromium: paste, webcam, keyboard, other addresses."""

import pytest
from playwright.sync_api import expect

from tests.support.models import blob_picture, encode

from .support import (
    INSECURE_HOST,
    LABELS,
    PICTURE,
    assert_boxes_fit_squares,
    assert_tab_reaches_every_control,
    clipboard,
    expect_labels,
    file,
    paste,
    pick,
    press,
    run_curl,
    saved,
    shown_json,
    tab_to,
)

pytestmark = pytest.mark.slow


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


def test_a_dropped_folder_gives_its_pictures(page, tmp_path):
    (tmp_path / "more").mkdir()
    for name in ("10.png", "9.png", "._9.png", "9.txt", "more/deep.PNG"):
        (tmp_path / name).write_bytes(encode(PICTURE))
    browser = page.context.new_cdp_session(page)
    data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 300, "data": data})
    expect(page.locator("#gallery .name")).to_have_text(["9.png", "10.png", "deep.PNG"])
    expect_labels(page, LABELS)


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


def test_webcam_has_one_request_in_flight_and_stops(page, tmp_path):
    page.context.grant_permissions(["camera"])
    page.evaluate("""() => {
        const send = fetch;
        const flying = new Set();
        window.most = 0;
        window.fetch = (address, options) => {
            if (!address.includes("/detect?")) return send(address, options);
            flying.add(options);
            // Stopping aborts the last frame's request, which settles only later.
            most = Math.max(most, [...flying].filter(({ signal }) => !signal.aborted).length);
            return send(address, options).finally(() => flying.delete(options));
        };
    }""")
    press(page, "Use the webcam")
    for confidence in ("0.1", "0.2", "0.3"):
        with page.expect_response(f"**/detect?*confidence={confidence}"):
            page.get_by_role("slider", name="Confidence").fill(confidence)
    expect(page.locator("#video")).to_be_visible()
    expect(page.locator("#timing")).to_be_visible()
    track = page.evaluate_handle("document.querySelector('video').srcObject.getTracks()[0]")
    press(page, "Stop the webcam")
    expect(page.get_by_alt_text("webcam.jpg")).to_be_visible()
    expect(page.locator("#viewer")).to_have_attribute("aria-busy", "false")
    assert track.evaluate("track => track.readyState") == "ended"
    assert page.evaluate("most") == 1
    expect(page.locator("#timing")).to_be_visible()
    saved(page, "Save webcam.jpg", tmp_path)
    assert run_curl(page, tmp_path) == shown_json(page)


def test_webcam_refused(page):
    page.context.grant_permissions([])
    press(page, "Use the webcam")
    expect(page.get_by_role("alert")).to_contain_text("The webcam was refused")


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


def test_every_control_is_reached_by_tab_and_shows_its_focus(page):
    paste(page, encode(PICTURE))
    press(page, "Show only red")
    expect_labels(page, ["red"])
    page.get_by_text("JSON reply").click()
    assert_tab_reaches_every_control(page)


def test_arrow_keys_pick_out_a_box_and_the_focus_outlives_its_control(page):
    pick(page)
    expect_labels(page, LABELS)
    tab_to(page, "#detections")
    page.keyboard.press("ArrowDown")
    expect(page.locator(".dimmed .pointed")).to_contain_text("green")
    press(page, "Show only red")
    page.get_by_role("button", name="Show all").press("Enter")
    expect(page.get_by_role("checkbox", name="red")).to_be_focused()


def test_plain_http_from_another_host(page, server):
    """Browsers withhold the webcam and the clipboard from a host other than localhost."""
    page.goto(server.url.replace("127.0.0.1", INSECURE_HOST))
    assert page.evaluate("!isSecureContext && !navigator.clipboard && !navigator.mediaDevices")
    press(page, "Use the webcam")
    expect(page.get_by_role("alert")).to_contain_text("only over HTTPS or on localhost")
    pick(page)
    assert_boxes_fit_squares(page)
    press(page, "Copy command")
    expect(page.get_by_role("button", name="Copied")).to_be_focused()
    command = page.locator("#curl").text_content()
    assert clipboard(page) == command
    assert f"http://{INSECURE_HOST}:{server.port}/detect" in command
