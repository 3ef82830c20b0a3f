"""Servers under overload, kills and signals."""

import os
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import islice

import httpx
import numpy as np
import psutil
import pytest

from tests.support.models import blob_picture, encode
from tests.support.server import Server, answers, post_head, run, series, wait_until

pytestmark = pytest.mark.slow

SLOW = encode(blob_picture((0, 1, 1), scale=24))  # 14 megapixels


@pytest.fixture
def pair(reuse, blobs):
    """Two replicas with short queues."""
    options = ("--backend", "cpu", "--replicas", 2, "--max-queue", 8)
    return reuse(Server, "--model", blobs, *options, own_group=True)


@pytest.fixture
def overloading():
    yield
    time.sleep(3)  # until the proxy has forgotten that the replicas were full


def resident_mib(server):
    return sum(replica.memory_info().rss for replica in server.replicas()) >> 20


def test_a_chunked_upload_is_stopped_at_the_limit(pair):
    """At the top of the file, it also meets a server that has only just said that it is ready."""
    sent, piece = 0, b"100000\r\n" + bytes(1 << 20) + b"\r\n"
    with socket.create_connection(("127.0.0.1", pair.port), timeout=60) as connection:
        connection.sendall(
            b"POST /detect HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        with suppress(ConnectionError):
            while sent < 2048:
                connection.sendall(piece)
                sent += 1
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")
    assert 128 <= sent < 512


def test_metrics_cover_both_replicas(pair):
    added = {
        'requests_total{route="/detect",status="200"}': 40,
        'requests_total{route="/detect",status="415"}': 3,
        'batch_size_sum{model="blobs"}': 40,
        'stage_duration_seconds_count{model="blobs",stage="network"}': 40,
    }
    wait_until(lambda: series(pair, "replicas") == 2)
    before = {name: series(pair, name) for name in added}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(pair.detect, [encode(blob_picture())] * 40 + [b"text"] * 3))
    for _ in range(4):
        assert {name: series(pair, name) - before[name] for name in added} == added


def test_memory_levels_off(pair):
    noise = encode(np.random.default_rng(0).integers(0, 255, (256, 256, 3), np.uint8))
    sizes = []
    for _ in range(2):  # each round sends 150 MiB
        with ThreadPoolExecutor(4) as pool:
            statuses = Counter(
                r.status_code for r in pool.map(pair.detect, [noise, noise[:-99]] * 400)
            )
        assert statuses == {200: 400, 400: 400}
        sizes.append(resident_mib(pair))
    assert sizes[1] - sizes[0] < 30


def test_overload_is_shed_with_json_and_health_checks_are_answered(pair, overloading):
    before = series(pair, 'requests_total{route="/detect",status="429"}')
    with ThreadPoolExecutor(48) as pool:
        replies = pool.map(pair.detect, [SLOW] * 48)
        assert pair.client.get("/healthz").status_code == 200
        replies = list(replies)
    assert {reply.status_code for reply in replies} == {200, 429}
    shed = [reply for reply in replies if reply.status_code == 429]
    for reply in shed:
        assert "busy" in reply.json()["detail"]
        assert {"retry-after", "x-request-id"} <= set(reply.headers)
        assert not {"x-full", "x-room"} & set(reply.headers)
    assert series(pair, 'requests_total{route="/detect",status="429"}') - before == len(shed)


def test_the_proxy_refuses_in_place_of_full_replicas(pair, overloading):
    """Replicas time each request that they see, and only count those that the proxy refused."""

    def unseen():
        counted = (f'requests_total{{route="/detect",status="{code}"}}' for code in (200, 429))
        seen = series(pair, 'request_duration_seconds_count{route="/detect"}')
        return sum(series(pair, name) for name in counted) - seen

    before, picture, stop = unseen(), encode(blob_picture()), threading.Event()
    replicas = pair.replicas()

    def hold(_):
        for _ in range(1000):
            if stop.wait(0.05):
                break
            pair.detect(SLOW)

    with ThreadPoolExecutor(24) as pool:
        clients = pool.map(hold, range(24))
        try:
            refused = (pair.detect(picture).status_code == 429 for _ in range(2000))
            assert len(list(islice(filter(None, refused), 100))) == 100
        finally:
            stop.set()
        list(clients)
    assert unseen() - before > 50
    assert "yoloserve-haproxy" not in pair.log
    assert all(replica.is_running() for replica in replicas)  # busy is not frozen


def test_slow_uploads_take_no_room_in_the_queue(pair):
    picture = encode(blob_picture())
    head = post_head(len(picture))
    with ExitStack() as stack:
        uploads = []
        for _ in range(40):  # the two queues hold 16
            uploads.append(stack.enter_context(socket.create_connection(("127.0.0.1", pair.port))))
            uploads[-1].sendall(head + picture[:10])
        assert {pair.detect(picture).status_code for _ in range(10)} == {200}
        for upload in uploads:
            upload.settimeout(60)
            upload.sendall(picture[10:])
            assert upload.recv(4096).startswith(b"HTTP/1.1 200")


def test_a_frozen_replica_is_ended_and_a_silent_connection_is_dropped(pair):
    """One test, so that the two waits overlap."""
    victim, other = pair.replicas()
    picture = encode(blob_picture())

    def health_checks_pass_until_it_is_gone():
        assert [pair.client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
        return not victim.is_running()

    with socket.create_connection(("127.0.0.1", pair.port), timeout=60) as silent:
        victim.suspend()
        with ThreadPoolExecutor(8) as pool:
            replies = [pool.submit(pair.detect, picture) for _ in range(8)]
            wait_until(health_checks_pass_until_it_is_gone, 60)
        assert silent.recv(4096).startswith(b"HTTP/1.1 408")
    stuck = [reply.result() for reply in replies if not reply.result().is_success]
    assert {(reply.status_code, reply.json()["success"]) for reply in stuck} == {(503, False)}
    wait_until(lambda: series(pair, "replicas") == 2)
    assert other.is_running()


def test_a_killed_replica_loses_only_its_requests_and_is_replaced(pair):
    stop, victim = threading.Event(), pair.replicas()[0]

    def client(column):
        picture, outcomes = encode(blob_picture((0, column, 0))), Counter()
        for _ in range(5000):
            if stop.wait(0.05):
                break
            try:
                (found,) = pair.detect(picture).raise_for_status().json()["images"][0]["detections"]
                outcomes["right" if found["box"]["x1"] == 32 * column else "wrong"] += 1
            except httpx.HTTPStatusError as error:
                assert error.response.status_code == 503
                assert error.response.json()["success"] is False
                outcomes["failed"] += 1
            except httpx.TransportError:  # HAProxy closes the connection instead at high rates
                outcomes["failed"] += 1
        return outcomes

    with ThreadPoolExecutor(4) as pool:
        clients = pool.map(client, range(4))
        try:
            before = series(pair, 'batch_size_sum{model="blobs"}')
            wait_until(lambda: series(pair, 'batch_size_sum{model="blobs"}') > before + 20)
            victim.kill()
            wait_until(lambda: len(set(pair.replicas()) - {victim}) == 2)
        finally:
            stop.set()
        outcomes = sum(clients, Counter())
    assert (outcomes["wrong"], outcomes["failed"] <= 4, outcomes["right"] > 20) == (0, True, True)
    wait_until(lambda: series(pair, "replicas") == 2)


def test_a_busy_port_is_refused_while_its_server_goes_on(pair, blobs):
    done = run("serve", "--model", blobs, "--port", pair.port)
    assert (done.returncode, "Choose another" in done.stderr) == (1, True)
    assert pair.client.get("/readyz").status_code == 200


@pytest.mark.spoils
def test_sigterm_finishes_accepted_requests_and_leaves_no_process(pair):
    head = post_head(len(SLOW))
    with socket.create_connection(("127.0.0.1", pair.port), timeout=60) as uploading:
        uploading.sendall(head + SLOW[:1000])
        with ThreadPoolExecutor(6) as pool:
            replies = pool.map(pair.detect, [SLOW] * 6)
            pair.client.get("/metrics")
            processes = pair.processes()
            os.killpg(pair.process.pid, signal.SIGTERM)  # as `kill %1` does
            assert [reply.status_code for reply in replies] == [200] * 6
        with pytest.raises(subprocess.TimeoutExpired):
            pair.process.wait(3)
        uploading.sendall(SLOW[1000:])
        assert uploading.recv(4096).startswith(b"HTTP/1.1 200")
    assert pair.process.wait(90) == 0
    assert not any(map(psutil.Process.is_running, processes))


def test_a_hung_replica_is_replaced():
    """With no patience at all, any batch that is running counts as hung."""
    with Server("--model", "codes", "--backend", "cpu", "--hang-seconds", 1e-6) as server:
        (first,) = server.replicas()

        def replaced():
            with suppress(httpx.HTTPError):
                server.detect(SLOW, tile=600)
            return set(server.replicas()) - {first}

        wait_until(replaced, 180)
        wait_until(lambda: answers(server.client, "/readyz"))
