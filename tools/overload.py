"""Measures the throughput that a server on this machine keeps at ten times its capacity.

    python -m tools.overload MODEL.cfg PHOTO.jpg CONNECTIONS

Needs wrk. CONNECTIONS is a number of clients that keeps the server busy with none refused. Options
of `serve` come from its variables.
"""

import time
from pathlib import Path
from statistics import mean

import typer

from .flood import flood
from .peers.servers import OURS, Running, serving
from .peers.wrk import wrk

TIMES = 10
DRAIN_SECONDS = 2  # for what the last load left in flight, and for the proxy to forget it


def measure(server: Running, photo: Path, connections: int, seconds: int, rounds: int) -> None:
    """The loads take turns, so that a host whose speed drifts treats them alike."""
    rates: dict[str, list[float]] = {"capacity": [], "rate": [], "clients": []}

    def record(name: str, rate: float, details: object) -> None:
        rates[name].append(rate)
        print(f"{name}: {details}, {server.host_mib()} MiB", flush=True)
        time.sleep(DRAIN_SECONDS)

    wrk(server.url, photo, connections, 2)
    for _ in range(rounds):
        load = wrk(server.url, photo, connections, seconds)
        record("capacity", load.per_second, load)
        result = flood(server.url, photo, TIMES * load.per_second, seconds)
        record("rate", result.outcomes.get("200 json", 0), result)
        load = wrk(server.url, photo, TIMES * connections, seconds)
        record("clients", load.per_second, load)
    capacity = mean(rates.pop("capacity"))
    print(f"capacity: {capacity:.1f} a second")
    for name, kept in rates.items():
        print(f"{TIMES} times the {name}: {mean(kept):.1f}, or {mean(kept) / capacity:.1%}")


def main(cfg: Path, photo: Path, connections: int, seconds: int = 20, rounds: int = 3) -> None:
    with serving(OURS, cfg, photo) as server:
        measure(server, photo, connections, seconds, rounds)


if __name__ == "__main__":
    typer.run(main)
