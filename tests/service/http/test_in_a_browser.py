"""/docs and --cors-origin, in a Chromium that can reach no host but the server."""

import json

import pytest

from tests.support.models import blob_picture, encode

pytest.importorskip("playwright")

from tools.screenshot import CHROMIUM, chromium

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")

PICTURE = encode(blob_picture((1, 2, 1)))
FETCH = """async ([url, key, image, size]) => {
    const body = size ? new Uint8Array(size) : new Uint8Array(image);
    const headers = {Authorization: `Bearer ${key}`, "Content-Type": "image/png"};
    try {
        const reply = await fetch(url, {method: "POST", body, headers});
        const [firstKey] = Object.keys(await reply.json());
        return [reply.status, firstKey, reply.headers.has("X-Request-ID")];
    } catch (error) {
        return error.name;
    }
}"""


@pytest.fixture(scope="module")
def browser(keyed_server):
    hosts = f"MAP *.test 127.0.0.1:{keyed_server.port}, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with chromium("--no-proxy-server", f"--host-resolver-rules={hosts}") as running:
        yield running


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        context.set_default_timeout(60_000)
        yield context.new_page()


def test_docs_detects_with_no_internet(page, keyed_server):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{keyed_server.url}/docs")
    page.get_by_role("button", name="Authorize").first.click()
    page.locator(".auth-container input").fill(keyed_server.key)
    page.locator(".auth-container button.authorize").click()
    page.locator(".auth-container").get_by_role("button", name="Close").click()

    page.locator("[data-path='/detect']").click()
    page.get_by_role("button", name="Try it out").click()
    file = {"name": "a.png", "mimeType": "image/png", "buffer": PICTURE}
    page.locator("input[type=file]").first.set_input_files(file)
    names = page.locator(".parameter__name").all_inner_texts()
    assert len(names) == len(set(names))
    page.locator("[data-param-name=confidence] input").fill("1")
    with page.expect_response("**/detect?confidence=1") as answer:
        page.get_by_role("button", name="Execute").click()
    assert answer.value.json()["images"][0]["detections"] == []
    page.get_by_role("button", name="Clear").click()
    page.locator("[data-param-name=confidence] input").fill("")
    same_request = {
        "files": {"image": ("a.png", PICTURE)},
        "headers": {"Authorization": f"Bearer {keyed_server.key}"},
    }
    page.get_by_role("button", name="Execute").click()
    reply = json.loads(page.locator(".live-responses-table pre").first.text_content())
    assert reply == keyed_server.client.post("/detect", **same_request).json()
    assert reply["images"][0]["detections"][0]["label"] == "green"
    assert all(url.startswith((keyed_server.url, "data:", "blob:")) for url in requested)


def test_only_a_page_of_the_given_origin_reads_replies(page, keyed_server):
    def fetch(key=keyed_server.key, size=0):
        return page.evaluate(FETCH, [f"{keyed_server.url}/detect", key, list(PICTURE), size])

    page.goto("http://page.test/healthz")
    assert fetch() == [200, "model", True]
    assert fetch(key="wrong") == [401, "detail", True]
    assert fetch(size=3 << 20) == [413, "detail", True]
    page.goto("http://other.test/healthz")
    assert fetch() == "TypeError"
