"""A real server with a key, a webhook and a broker, through a kill of its hub and a restart."""

import json
import signal
from pathlib import Path

import pytest

from tests.service.video.cameras.support import LINE, mjpeg_camera, write_wide_model
from tests.support.models import blob_picture
from tests.support.server import Server, titled, wait_until

from .support import PASSWORD, USER, Mosquitto, webhook_receiver

pytestmark = pytest.mark.slow

LEFT, RIGHT = blob_picture((0, 2, 1)), blob_picture((0, 3, 1))
KEY = {"Authorization": "Bearer a key"}


def test_alerts_reach_both_receivers_and_no_secret_shows(tmp_path):
    with (
        Mosquitto(tmp_path) as mosquitto,
        mosquitto.subscriber() as client,
        webhook_receiver() as receiver,
        mjpeg_camera(LEFT) as source,
    ):
        gate = {"url": source.url, "lines": LINE, "alerts": {"passing": {"line": "door"}}}
        (tmp_path / "cameras.yaml").write_text(json.dumps({"cameras": {"gate": gate}}))
        options = ["--model", write_wide_model(tmp_path), "--cameras", tmp_path / "cameras.yaml"]
        options += ["--store", tmp_path / "store.db", "--webhook", f"{receiver.url}/s3cr"]
        options += ["--mqtt", f"mqtt://{USER}:{PASSWORD}@127.0.0.1:{mosquitto.locked_port}"]
        options += ["--webhook-secret=s3cr3t"]

        def frames():
            cameras = server.client.get("/cameras", headers=KEY).json()["cameras"]
            return sum(camera["frames"] for camera in cameras)

        with Server(*options, key="a key") as server:
            wait_until(lambda: frames() > 5)
            source.picture = RIGHT
            (first,) = wait_until(lambda: receiver.taken.copy())
            assert server.client.get(first["picture"]).status_code == 401
            assert server.client.get(first["picture"], headers=KEY).content.startswith(b"\xff\xd8")
            assert wait_until(lambda: client.json("yoloserve/gate/alerts")) == [first]

            receiver.answer = lambda event: 502
            source.picture = LEFT
            wait_until(lambda: len(receiver.posts) > 2)
            shown = server.client.get("/metrics", headers=KEY).text
            assert 'yoloserve_receiver_up{receiver="webhook-1"} 0.0' in shown
            assert 'yoloserve_camera_alerts_total{camera="gate",rule="passing"} 2.0' in shown
            shown += Path(f"/proc/{server.process.pid}/cmdline").read_text()
            assert titled("s3cr", server.processes()) == []

            titled("ray::Hub", server.processes())[0].kill()
            source.picture = RIGHT
            wait_until(lambda: len(client.json("yoloserve/gate/alerts")) == 3)
            server.process.send_signal(signal.SIGTERM)
            server.process.wait(60)
            assert "s3cr" not in shown + server.log
        wait_until(lambda: client.latest["yoloserve/status"] == b"offline")
        assert client.json("yoloserve/gate/events")[-1]["kind"] == "down"

        receiver.answer = lambda event: 200
        with Server(*options, key="a key") as server:
            wait_until(lambda: frames() > 5 and len(receiver.taken) >= 3)
            stored = server.client.get("/events?kind=alert", headers=KEY).json()["events"]
    assert receiver.taken == client.json("yoloserve/gate/alerts") == stored
    outs = [counts["door"]["out"] for counts in client.json("yoloserve/gate/counts")]
    assert (outs, outs[-1]) == (sorted(outs), 2)
