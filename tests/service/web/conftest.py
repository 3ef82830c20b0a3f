"""Headless browsers, on the page of a real server. They can reach no host but this one."""

import re

import pytest

pytest.importorskip("playwright")

from playwright.sync_api import expect

from tests.support.server import zone_at_noon
from tools.screenshot import CHROMIUM, chromium

from .support import INSECURE_HOST, PATIENCE


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    with chromium(
        "--use-fake-device-for-media-stream",
        "--no-proxy-server",
        f"--host-resolver-rules=MAP {INSECURE_HOST} 127.0.0.1,MAP * ~NOTFOUND,EXCLUDE 127.0.0.1",
    ) as running:
        yield running


@pytest.fixture
def context_options():
    """For a file's tests to override."""
    return {"timezone_id": zone_at_noon()}


@pytest.fixture
def blank(browser, context_options):
    """A tab that fails its test on a script error, a policy breach or a request to another host."""
    faults = []

    def check_request(request):
        if not re.match(rf"blob:|data:|http://(127\.0\.0\.1|{INSECURE_HOST}):", request.url):
            faults.append(request.url)

    with browser.new_context(**context_options) as context:
        context.set_default_timeout(PATIENCE)
        tab = context.new_page()
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        tab.on("request", check_request)
        yield tab
    assert not faults


@pytest.fixture
def page(blank, server):
    blank.goto(server.url)
    expect(blank.get_by_role("combobox", name="Model")).to_have_value("blobs")
    return blank
