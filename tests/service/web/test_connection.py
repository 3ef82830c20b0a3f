"""The page when the server wants a key, stops, hangs or fails."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.models import encode

from .relay import Relay
from .support import (
    DETECT,
    LABELS,
    PICTURE,
    expect_labels,
    file,
    pick,
    press,
    run_curl,
    shown_json,
    unlock,
)

pytestmark = pytest.mark.slow


def test_the_key_holds_for_the_tab_alone(blank, keyed_server):
    blank.goto(keyed_server.url)
    unlock(blank, keyed_server)
    blank.reload()
    expect(blank.get_by_role("combobox", name="Model")).to_have_value("blobs")
    blank.get_by_role("link", name="Metrics").evaluate("link => link.href = 'healthz'")
    blank.get_by_role("link", name="Metrics").click()
    blank.wait_for_url("**/healthz")
    blank.go_back()
    pick(blank)
    expect_labels(blank, LABELS)
    expect(blank.get_by_label("API key")).to_be_hidden()
    other = blank.context.new_page()
    other.goto(keyed_server.url)
    expect(other.get_by_label("API key")).to_be_visible()


def test_the_form_calls_a_key_wrong_only_when_it_is(blank, keyed_server):
    field, hint = blank.get_by_label("API key"), blank.locator("#key-hint")
    with Relay(keyed_server) as relay:
        blank.goto(relay.url)
        expect(hint).to_have_text("This tab remembers it.")
        field.fill("wrong")
        field.press("Enter")
        expect(hint).to_contain_text("not accepted")
        blank.reload()
        expect(hint).to_have_text("This tab remembers it.")
        field.fill("wrong again")
        field.press("Enter")
        expect(field).to_have_attribute("aria-invalid", "true")
        field.fill(keyed_server.key)
        expect(field).to_have_attribute("aria-invalid", "false")
        relay.stop()
        field.press("Enter")
        expect(blank.get_by_role("alert")).to_contain_text("cannot be reached")
        expect(hint).not_to_contain_text("not accepted")
        relay.start()
        expect(blank.get_by_role("combobox", name="Model")).to_have_value("blobs")


def test_key_is_asked_for_and_never_shown(blank, keyed_server, tmp_path):
    blank.goto(keyed_server.url)
    field = blank.get_by_label("API key")
    expect(field).to_be_focused()
    pick(blank)
    expect(blank.locator("#hint")).to_have_text("Waiting for the API key…")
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
    unlock(blank, keyed_server)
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


def test_it_goes_on_by_itself_when_the_server_is_back(blank, server):
    with Relay(server) as relay:
        blank.goto(relay.url)
        blank.get_by_role("combobox", name="Model").select_option("odd")
        for act in (lambda: pick(blank), lambda: press(blank, "Try the sample")):
            relay.stop()
            act()
            expect(blank.get_by_role("alert")).to_contain_text("goes on by itself")
            relay.start()
            expect(blank.get_by_role("alert")).to_be_hidden()
            expect(blank.locator("#timing")).to_be_visible()
        expect(blank.locator("#json")).to_contain_text("sample.jpg")
        assert shown_json(blank)["model"] == "odd"


def test_a_request_that_hangs_can_be_cancelled_or_left_behind(page):
    page.route(DETECT, lambda route: None, times=2)
    pick(page, file(), file("second.png"))
    with page.expect_event("requestfailed"):
        page.get_by_role("button", name="Cancel").press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("squares.png: Cancelled")
    expect(page.get_by_title("squares.png")).to_be_focused()
    press(page, "Try again")
    expect(page.get_by_role("button", name="Cancel")).to_be_visible()
    page.get_by_role("slider", name="Confidence").fill("0.75")
    expect_labels(page, ["red", "green"])


def test_a_request_that_hangs_times_out(blank, server):
    blank.clock.install()
    blank.goto(server.url)
    blank.route(DETECT, lambda route: None, times=1)
    with blank.expect_request(DETECT):
        pick(blank)
    blank.clock.fast_forward(31_000)
    expect(blank.get_by_role("alert")).to_contain_text("no answer in 30 seconds")
    press(blank, "Try again")
    expect_labels(blank, LABELS)
