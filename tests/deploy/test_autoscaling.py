"""The chart's CPU values on a real Ray cluster, with shorter delays."""

import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.loopback import http_server
from tests.support.server import wait_until

from .cluster import deployed
from .support import CPU, container, render, tool

pytestmark = pytest.mark.slow

KEY = "a key"


@pytest.fixture
def mirror(tiny):
    """Serves the known models, but holds them back until released, as a long build would."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            body = (tiny.parent / self.path.lstrip("/")).read_bytes()
            self.send_response(200)
            self.end_headers()
            server.asked.set()
            for sent in range(min(len(body), 300)):  # a trickle, so that nothing times out
                self.wfile.write(body[sent : sent + 1])
                if server.released.wait(1):
                    break
            self.wfile.write(body[sent + 1 :])

    with http_server(Handler, asked=threading.Event(), released=threading.Event()) as server:
        yield server
        server.released.set()


@pytest.fixture
def cluster(mirror, tmp_path):
    tool("wget")
    delays = {"upscale_delay_s": 1, "downscale_delay_s": 3, "look_back_period_s": 4}
    env = {
        "YOLOSERVE_API_KEY": KEY,
        "YOLOSERVE_CACHE_DIR": str(tmp_path),
        "YOLOSERVE_MIRROR": f"http://127.0.0.1:{mirror.server_port}",
        # The proxy hears that a replica is leaving only from its health check, every 5 s.
        "RAY_SERVE_DIRECT_INGRESS_MIN_DRAINING_PERIOD_S": 8,
    }
    scaling = delays | {"metrics_interval_s": 1, "max_replicas": 3}
    # Here the head takes a replica too, so that two nodes are enough to have them on both.
    with deployed(render({"autoscaling": scaling, "env": env}, CPU), slots=(1, 2)) as running:
        yield running


def labels_in(reply):
    return frozenset(item["label"] for item in reply.json()["images"][0]["detections"])


@contextmanager
def load(url, picture, clients):
    """Yields a list of the replies so far, each as its status and its labels or its error."""
    replies, stop = [], threading.Event()

    def keep_asking():
        while not stop.is_set():
            reply = client.post(f"{url}/detect", content=picture)
            answer = labels_in(reply) if reply.is_success else reply.text
            replies.append((reply.status_code, answer))

    with (
        httpx.Client(
            headers={"Authorization": f"Bearer {KEY}"}, timeout=120, trust_env=False
        ) as client,
        ThreadPoolExecutor(clients) as pool,
    ):
        futures = [pool.submit(keep_asking) for _ in range(clients)]
        try:
            yield replies
        finally:
            stop.set()
    for future in futures:
        future.result()


def scrape(node):
    """The replicas, and the detections answered, that this node's /metrics reports."""
    text = httpx.get(f"{node.url}/metrics", timeout=60, trust_env=False).raise_for_status().text
    totals = Counter()
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            totals[sample.name, sample.labels.get("route")] += sample.value
    return totals["yoloserve_replicas", None], totals["yoloserve_requests_total", "/detect"]


def test_replicas_follow_the_load_over_two_nodes(cluster, mirror, shared):
    head, worker = cluster.nodes
    readiness = container(worker.group)["readinessProbe"]

    # While the first replica starts, no pod is killed, and none says that it can detect.
    assert mirror.asked.wait(180)
    assert all(node.is_alive() and not node.passes(readiness) for node in cluster.nodes)
    mirror.released.set()
    wait_until(lambda: cluster.has(1) and head.passes(readiness))
    assert httpx.post(f"{head.url}/detect", trust_env=False).status_code == 401

    picture, started = (shared / "data/photos/dog.jpg").read_bytes(), time.monotonic()
    with load(head.url, picture, clients=24) as replies:
        wait_until(lambda: cluster.has(3) and worker.passes(readiness), 240)
        print(f"1 to 3 replicas in {time.monotonic() - started:.0f} s")
        assert len({replica["node_id"] for replica in cluster.replicas()}) == 2
        with load(worker.url, picture, clients=4) as more:
            wait_until(lambda: len(more) >= 24)
        for node in cluster.nodes:  # only a sum over all replicas keeps up with the replies
            wait_until(lambda node=node: len(replies) + len(more) <= scrape(node)[1])
            count, answered = scrape(node)
            assert count == 3

    # One client stays, and is answered while two replicas leave.
    started = time.monotonic()
    with load(head.url, picture, clients=1) as last:
        wait_until(lambda: cluster.has(1), 240)
    replies += more + last
    print(f"back to 1 in {time.monotonic() - started:.0f} s; {len(replies)} requests")
    assert len(set(replies)) == 1, Counter(replies)
    status, labels = replies[0]
    assert status == 200
    assert "dog" in labels
    wait_until(lambda: scrape(head)[0] == 1)
    assert answered <= scrape(head)[1] == len(replies) + 1  # with the one that had no key

    # A frozen replica is ended, and a connection that sends nothing is dropped.
    with socket.create_connection(("127.0.0.1", int(worker.serve_port)), timeout=60) as silent:
        (replica,) = cluster.replicas()
        frozen = psutil.Process(replica["pid"])
        frozen.suspend()
        assert httpx.get(f"{head.url}/healthz", timeout=60, trust_env=False).status_code == 200
        wait_until(lambda: not frozen.is_running(), 60)
        assert silent.recv(4096).startswith(b"HTTP/1.1 408")
    wait_until(lambda: cluster.has(1) and head.passes(readiness))
