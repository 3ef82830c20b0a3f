"""Compares models over HTTP, such as one and its INT8 export.

    python -m tools.peers.models PHOTO.jpg MODEL MODEL...

Needs wrk. Each model has a server of its own. They take short turns under load, so that a machine
whose speed drifts treats them alike.
"""

import statistics
import time
from contextlib import ExitStack
from pathlib import Path

import typer

from .servers import OURS, serving
from .wrk import wrk


def main(
    photo: Path, models: list[Path], connections: int = 8, turns: int = 8, seconds: int = 3
) -> None:
    rates: dict[Path, list[float]] = {model: [] for model in models}
    with ExitStack() as stack:
        servers = {model: stack.enter_context(serving(OURS, model, photo)) for model in models}
        for _ in range(turns):
            for model, server in servers.items():
                time.sleep(0.5)  # for what the last turn left in flight
                rates[model].append(wrk(server.url, photo, connections, seconds).per_second)
    for model, own in rates.items():
        print(f"{model.name}: {statistics.mean(own):.1f} a second, from {min(own)} to {max(own)}")


if __name__ == "__main__":
    typer.run(main)
