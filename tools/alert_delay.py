"""Measures the time from a frame's arrival to its event's webhook and MQTT message.

    python -m tools.alert_delay --cameras 4 --seconds 60

It starts Mosquitto, which must be on PATH, a server, and cameras in which a square crosses a line
twice a second. Each crossing alerts. The model takes almost no time, so add your own model's. A
second webhook never answers, as that must delay nothing.
"""

import json
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tests.service.server.delivery.support import Mosquitto, webhook_receiver
from tests.service.video.cameras.support import LINE, mjpeg_camera, write_wide_model
from tests.support.models import blob_picture
from tests.support.server import Server, wait_until

STAND_SECONDS = 0.5


def figures(delays: list[float]) -> dict[str, float]:
    p50, p99, most = (round(1000 * one) for one in np.percentile(delays, [50, 99, 100]))
    return {"messages": len(delays), "p50_ms": p50, "p99_ms": p99, "most_ms": most}


def main(
    cameras: int = 4,
    seconds: float = 60,
    scale: Annotated[int, typer.Option(help="Pictures are 192 x 128 times this.")] = 4,
    store: Annotated[str, typer.Option(help="By default a new SQLite file.")] = "",
) -> None:
    pictures = [blob_picture((0, column, 1), scale=scale) for column in (2, 3)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        mosquitto = stack.enter_context(Mosquitto(folder))
        subscriber = stack.enter_context(mosquitto.subscriber())
        receiver = stack.enter_context(webhook_receiver())
        silent = stack.enter_context(webhook_receiver(lambda event: None))
        sources = [stack.enter_context(mjpeg_camera(pictures[0])) for _ in range(cameras)]
        own = {"size": "192x128", "lines": LINE, "alerts": {"passing": {"line": "door"}}}
        entries = {f"c{index}": {"url": one.url, **own} for index, one in enumerate(sources)}
        (folder / "cameras.yaml").write_text(json.dumps({"cameras": entries}))
        options = ["--model", write_wide_model(folder), "--cameras", folder / "cameras.yaml"]
        options += ["--webhook", receiver.url, "--webhook", silent.url, "--webhook-secret", "s"]
        options += ["--mqtt", mosquitto.url, "--store", store or folder / "store.db"]
        server = stack.enter_context(Server(*options))

        def states() -> list[dict]:
            return server.client.get("/cameras").json()["cameras"]

        wait_until(lambda: [one["frames"] > 30 for one in states()] == [True] * cameras)
        began, dropped = time.time(), sum(one["dropped"] for one in states())
        for step in range(round(seconds / STAND_SECONDS * cameras)):
            sources[step % cameras].picture = pictures[1 - step // cameras % 2]
            time.sleep(STAND_SECONDS / cameras)
        time.sleep(2)
        stored = server.client.get(
            "/events", params={"kind": "alert", "from": began, "limit": 10000}
        )
        came = {"webhook": [(post.event, post.time) for post in receiver.posts]}
        for kind in ("alerts", "events"):
            messages = (one for one in subscriber.messages if one[0].endswith(kind))
            came[f"mqtt_{kind}"] = [(json.loads(text), at) for _, text, at in messages]
        report = {
            "alerts_stored": len(stored.json()["events"]),
            "frames_dropped": sum(one["dropped"] for one in states()) - dropped,
            "cores": os.cpu_count(),
            "load": round(os.getloadavg()[0], 1),
        }
        for name, pairs in came.items():
            report[name] = figures([at - one["time"] for one, at in pairs if one["time"] > began])
        print(json.dumps(report, indent=2))


if __name__ == "__main__":
    typer.run(main)
