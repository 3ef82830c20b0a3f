"""Long replies while Ray replaces the proxy, and streams of events that are refused."""

import time
from itertools import count

import httpx
import pytest

from tests.support.proxy import Handler, assert_absent, proxy_before, running_replica
from yoloserve.service.origins import VARIABLE

EVENTS, ACCEPT = "/cameras/door/events", {"Accept": "text/event-stream"}
REFUSAL = b'{"detail": "not now"}'


class Streaming(Handler):
    """Sends numbered events until released, or answers with the replica's `refusal`."""

    def do_POST(self):
        if self.path == "/-/healthz":
            super().do_POST()
            return
        status = self.server.refusal or 200
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json" if status != 200 else ACCEPT["Accept"])
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for number in count():
            if status != 200 or self.server.released.wait(0.05):
                break
            self.send_chunk(b"retry: 50\ndata: %d\n\n" % number)
        self.send_chunk(REFUSAL if status != 200 else b"last")
        self.send_chunk(b"")

    do_GET = do_POST

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


@pytest.fixture
def replica():
    with running_replica(Streaming) as server:
        server.refusal = None
        yield server
        server.released.set()


@pytest.mark.parametrize("threads", [1, 4])
def test_a_track_outlasts_reloads_and_a_stream_of_events_keeps_no_old_proxy(replica, threads):
    port = replica.server_port
    with (
        proxy_before(port, hard_stop_after_s=1, nbthread=threads) as proxy,
        proxy.stream("POST", "/track") as track,
        proxy.stream("GET", EVENTS),
    ):
        with_both = proxy.reload(port, port)
        with proxy.stream("GET", EVENTS) as events:
            with_events = proxy.reload(port)
            assert with_events.wait(60) == 0  # so the time of the first is up too
            with pytest.raises(httpx.TransportError):
                events.read()
        time.sleep(1)
        assert with_both.poll() is None
        replica.released.set()
        assert track.read().endswith(b"\n\nlast")
        assert with_both.wait(60) == 0


@pytest.mark.parametrize("path", [EVENTS, "/events/stream?camera=door"])
@pytest.mark.parametrize("status", [429, 503])
def test_only_a_reader_of_events_gets_a_passing_refusal_as_a_stream(proxy, replica, path, status):
    replica.refusal = status
    reply = proxy.get(path, headers=ACCEPT)
    assert (reply.status_code, reply.headers["X-Status"]) == (200, str(status))
    assert (reply.headers["Content-Type"], reply.content) == ("text/event-stream", REFUSAL)
    assert proxy.get(path).status_code == status
    for other in ("/readyz", "/events", "/cameras/events", "/cameras/door/preview"):
        assert proxy.get(other, headers=ACCEPT).status_code == status


@pytest.mark.parametrize("status", [401, 404])
def test_a_lasting_refusal_keeps_its_status(proxy, replica, status):
    replica.refusal = status
    assert proxy.get(EVENTS, headers=ACCEPT).status_code == status


@pytest.mark.parametrize("state", [{"application": None}, {}], ids=["not deployed", "no replica"])
def test_the_proxys_own_refusal_is_a_stream_too(state):
    with proxy_before(**state) as proxy:
        assert_absent(proxy.get(EVENTS))
        reply = proxy.get(EVENTS, headers=ACCEPT)
    assert (reply.status_code, reply.headers["Content-Type"]) == (200, "text/event-stream")


def test_an_event_source_comes_back_after_each_passing_refusal(replica, monkeypatch):
    pytest.importorskip("playwright")
    from tools.screenshot import CHROMIUM, chromium

    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    monkeypatch.setenv(VARIABLE, "*")  # the page is of another origin
    listen = """url => {
        Object.assign(window, {source: new EventSource(url), events: 0, ends: 0});
        source.onmessage = () => events++;
        source.onerror = () => ends++;
    }"""

    def wait_for(counter, more):
        target = page.evaluate(counter) + more
        page.wait_for_function(f"{counter} >= {target} || source.readyState == EventSource.CLOSED")
        assert page.evaluate("source.readyState != EventSource.CLOSED")

    with (
        proxy_before(replica.server_port, hard_stop_after_s=1) as proxy,
        chromium("--no-proxy-server") as browser,
    ):
        page = browser.new_page()
        page.set_default_timeout(120_000)
        page.goto(f"http://127.0.0.1:{replica.server_port}/-/healthz")
        page.evaluate(listen, str(proxy.base_url.join(EVENTS)))
        wait_for("events", 1)
        proxy.reload().wait(60)  # with no replica; the old proxy ends in mid-stream
        wait_for("ends", 3)
        for replica.refusal in (429, 503):
            proxy.reload(replica.server_port)
            wait_for("ends", 3)
        replica.refusal = None
        wait_for("events", 1)
