"""Steps that the page's tests share."""

import io
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.service.video.clips import write_clip
from tests.support.models import blob_picture, encode

PATIENCE = 120_000  # as `wait_until`'s: a camera's first box waits for its host to start
expect.set_options(timeout=PATIENCE)

SQUARES = ((0, 0, 0), (1, 5, 1, 0.8), (2, 2, 3, 0.62))
LABELS = ["red", "green", "blue"]
PICTURE = blob_picture(*SQUARES, scale=4)
PHONE = {"width": 360, "height": 740}
INSECURE_HOST = "yoloserve"  # with a dot, a server with no key would refuse it
DETECT = "**/detect?*"


def _stored(kind, orientation=1, turns=0, alpha=None):
    image, exif = Image.fromarray(np.rot90(PICTURE[..., ::-1], turns)), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    if alpha is not None:
        image.putalpha(alpha)
    image.save(data := io.BytesIO(), kind, exif=exif)
    return data.getvalue()


# Files in which the server sees PICTURE, and a browser may not.
DISGUISED = {
    "turned.jpg": _stored("jpeg", 6, 1),
    "turned.png": _stored("png", 8, 3),
    "turned.webp": _stored("webp", 3, 2),
    "really-webp.jpg": _stored("webp", 3, 2),
    "transparent.png": _stored("png", alpha=0),
    "plain.tiff": _stored("tiff"),
}


def file(name="squares.png", data=None, kind="image/png"):
    return {"name": name, "mimeType": kind, "buffer": data or encode(PICTURE)}


def pick(page, *files):
    page.locator("#files").set_input_files(files or [file()])


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def expect_labels(page, labels):
    expect(page.locator("#viewer")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#detections .label")).to_have_text(list(labels))
    expect(page.locator(".box")).to_have_count(len(labels))


def assert_boxes_fit_squares(page):
    expect_labels(page, LABELS)
    shown = page.locator("#picture")
    screenshot = shown.screenshot()
    frame, *boxes = places(page, "#picture", ".box")
    assert_fit(screenshot, frame, boxes)


def assert_fit(screenshot, frame, boxes):
    """Each box lies on its cell, and the screen shows the square's colour inside it."""
    screen = np.asarray(Image.open(io.BytesIO(screenshot)).convert("RGB"))
    side = frame["width"] / 6
    assert frame["height"] == pytest.approx(4 * side, abs=1)
    for (kind, column, row, *_), box in zip(SQUARES, boxes[::-1], strict=True):
        x, y = frame["x"] + column * side, frame["y"] + row * side
        assert box == pytest.approx({"x": x, "y": y, "width": side, "height": side}, abs=1)
        pixel = screen[int((row + 0.7) * side), int((column + 0.5) * side)]
        assert list(pixel > 100) == [channel == kind for channel in range(3)]


def run_curl(page, folder, **variables):
    return json.loads(shell(page.locator("#curl").text_content(), folder, **variables))


def shell(command, folder, **variables):
    if not shutil.which("curl"):
        pytest.skip("there is no curl on PATH")
    env = {"PATH": os.environ["PATH"], **variables}
    return subprocess.check_output(["sh", "-c", command], cwd=folder, env=env)


def shown_json(page):
    return json.loads(page.locator("#json").text_content())


def saved(page, button, folder):
    """Presses a button, and returns the file that it saves."""
    with page.expect_download() as download:
        press(page, button)
    path = Path(folder, download.value.suggested_filename)
    download.value.save_as(path)
    return path


def saved_lines(page, folder):
    return list(map(json.loads, saved(page, "Save JSON", folder).read_text().splitlines()))


def paste(page, data, name="image.png"):
    script = """([bytes, name]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], name, {type: "image/png"}));
        const event = new Event("paste", {bubbles: true});
        document.body.dispatchEvent(Object.assign(event, {clipboardData: data}));
    }"""
    page.evaluate(script, [list(data), name])


def clipboard(page):
    """What Ctrl+V pastes. A page on plain HTTP has no other way to read it."""
    field = page.evaluate_handle("document.body.appendChild(document.createElement('textarea'))")
    field.evaluate("field => field.focus()")
    page.keyboard.press("Control+v")
    page.wait_for_function("field => field.value", arg=field)
    return field.evaluate("field => (field.remove(), field.value)")


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def resize(page, size):
    """Returns after the next paint, for which boxes and charts are drawn again."""
    page.set_viewport_size(size)
    page.wait_for_function("width => innerWidth === width", arg=size["width"])
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")


def assert_fits_a_phone(page):
    resize(page, PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def unlock(page, server, key=None):
    page.get_by_label("API key").fill(key or server.key)
    press(page, "Use key")
    expect(page.get_by_label("API key")).to_be_hidden()


def tab_to(page, selector):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.locator(f"{selector}:focus").count():
            expect(page.locator(":focus")).to_have_css("outline-style", "solid")
            return
    pytest.fail(f"Tab does not reach {selector}")


def assert_tab_reaches_every_control(page):
    expect(page.locator("#viewer")).to_have_attribute("aria-busy", "false")  # or controls change
    controls = page.locator("a, button, input, select, summary, [tabindex='0']").filter(
        visible=True
    )
    controls.evaluate_all("nodes => { window.unreached = new Set(nodes); nodes[0].focus() }")
    note = """() => {
        const node = document.activeElement;
        if (getComputedStyle(node).outlineStyle === "solid") unreached.delete(node);
    }"""
    for key in ["Tab", "Shift+Tab"] + ["Tab"] * (controls.count() + 3):  # a date has four stops
        page.keyboard.press(key)
        page.evaluate(note)
    assert page.evaluate("[...unreached].map(node => node.outerHTML)") == []


def write_walk(path, **options):
    """12 frames, in which a red square steps across the middle, from left to right.

    The `blobs` model sees two objects there, as its boxes do not overlap, and `wide` sees one.
    """
    pictures = [blob_picture((0, 2 + index // 6, 1), scale=2) for index in range(12)]
    return write_clip(path, pictures, **options)


def click_picture(page, *points):
    """Each point is a share of the picture's width and height."""
    frame = page.locator("#frame").bounding_box()
    for across, down in points:
        position = {"x": across * frame["width"], "y": down * frame["height"]}
        page.locator("#pad").click(position=position)


def drag(page, handle, across, down):
    """To these shares of the picture's width and height."""
    page.get_by_role("button", name=handle, exact=True).hover()
    frame = page.locator("#frame").bounding_box()
    page.mouse.down()
    page.mouse.move(frame["x"] + across * frame["width"], frame["y"] + down * frame["height"])
    page.mouse.up()


def colour_under_box(page):
    """0, 1 or 2 if the screen is red, green or blue in the middle of the only box, or None."""
    return colour_in_middle(page.screenshot(clip=only_box(page)))


def colour_at(page, across, down, selector="#frame"):
    """On the screen, at these shares of the element's width and height."""
    image = Image.open(io.BytesIO(page.locator(selector).screenshot())).convert("RGB")
    return image.getpixel((across * image.width, down * image.height))


def places(page, *selectors):
    """Where the elements lie in the window, once each selector has some on show.

    A locator finds elements in one step and measures them in another. The page may have replaced
    them by then, as it does for each frame, and they would measure 0.
    """
    script = """selectors => {
        const groups = selectors.map(selector =>
            [...document.querySelectorAll(selector)].filter(node => node.checkVisibility()));
        const boxes = groups.flat().map(node => node.getBoundingClientRect());
        return groups.every(group => group.length)
            && boxes.map(({x, y, width, height}) => ({x, y, width, height}));
    }"""
    return page.wait_for_function(script, arg=list(selectors)).json_value()


def only_box(page):
    page.locator("#frame").scroll_into_view_if_needed()
    (box,) = places(page, ".box")
    return box


def colour_in_middle(screenshot):
    image = Image.open(io.BytesIO(screenshot)).convert("RGB")
    pixel = image.getpixel((image.width // 2, image.height * 2 // 3))  # below the centre's dot
    return int(np.argmax(pixel)) if max(pixel) - min(pixel) > 100 else None


def expect_tracked(page):
    expect(page.get_by_role("button", name="Save JSON")).to_be_visible()


def go_to_frame(page, number):
    page.get_by_role("slider", name="Frame").fill(str(number))
    expect(page.locator("#json")).to_contain_text(f'"frame": {number},')
    page.wait_for_function("() => !document.querySelector('video').seeking")
