"""The shop of docs/history.md, by its own file and commands, with a restart in the middle."""

import csv
import json
import re
import shlex
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import cv2
import pytest

from tests.service.video.cameras.support import mjpeg_camera, write_wide_model
from tests.support.models import blob_picture
from tests.support.server import Server, wait_until, zone_at_noon
from tests.test_readme import blocks

pytestmark = pytest.mark.slow

PAGE = "docs/history.md"
QUEUE, STREET = blob_picture((0, 2, 1)), blob_picture((0, 3, 1))


def wait_for(server, went_in, went_out, inside):
    counts = {"entrance": {"in": went_in, "out": went_out}, "queue": {"inside": inside}}
    wait_until(lambda: server.client.get("/cameras").json()["cameras"][0]["counts"] == counts)


@contextmanager
def stream(server, **headers):
    with server.client.stream("GET", "/events/stream", headers=headers) as reply:
        yield (json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:"))


def test_a_shop_gets_from_its_first_camera_to_yesterdays_csv_and_an_alert(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setenv(
        "YOLOSERVE_MODEL", str(write_wide_model(tmp_path, labels=("person", "b", "c")))
    )
    (file,), (serve, visitors, alerts) = blocks(PAGE, "yaml"), blocks(PAGE, "sh")
    server = Server(*shlex.split(serve)[2:])
    zone = zone_at_noon()

    def run(command):
        command = command.replace("8000", str(server.port)).replace("Europe/Paris", zone)
        return subprocess.check_output(command, shell=True, timeout=60)

    with mjpeg_camera(QUEUE) as camera:
        file = re.sub(r"rtsp:\S+", camera.url, file).replace("longer_than: 120", "longer_than: 1")
        Path("shop.yaml").write_text(file)
        with server, stream(server, **{"Last-Event-ID": "0"}) as events:
            *_, alert = islice(events, 3)
            camera.picture = STREET
            wait_for(server, 0, 1, inside=0)
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(120) == 0

        with closing(sqlite3.connect(f"yoloserve/store-{server.port}.db")) as night, night:
            night.execute("UPDATE totals SET start = start - 86400")

        with server, stream(server, **{"Last-Event-ID": str(alert["id"])}) as events:
            assert " ".join(one["kind"] for one in islice(events, 4)) == "cross exit down up"
            run(alerts.splitlines()[1].replace("5122", str(alert["id"])))
            assert json.loads(run(alerts.splitlines()[0])) == {"events": [alert]}
            wait_until(lambda: server.client.get("/cameras").json()["cameras"][0]["frames"] > 10)
            camera.picture = QUEUE
            wait_for(server, 1, 1, inside=1)
            assert next(events)["track_id"] == alert["track_id"] + 1
            run(visitors)

    assert alert["name"] == "waiting" and cv2.imread("alert.jpg").shape == QUEUE.shape
    headings, *lines = Path("visitors.csv").read_text().splitlines()
    assert headings == blocks(PAGE, "csv")[0].splitlines()[0] and len(lines) == 24
    hours = [row for row in csv.DictReader([headings, *lines]) if float(row["watched"])]
    columns = "entrance in", "entrance out", "queue entries"
    assert [sum(int(row[name]) for row in hours) for name in columns] == [0, 1, 1]
    assert sum(line.endswith(",0,,,,,,,") for line in lines) == 24 - len(hours) >= 22
