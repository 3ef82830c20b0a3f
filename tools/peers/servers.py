"""Servers under load from wrk."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
import requests

from yoloserve.service.ray.local import reserve_ports

from .wrk import wrk

OURS, USUAL = ("yoloserve.service.cli", "serve"), ("tools.peers.usual_server",)
START_SECONDS = 3600


@dataclass(frozen=True)
class Running:
    url: str
    process: psutil.Process
    ready_seconds: float

    def host_mib(self) -> int:
        total = 0
        for process in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):  # Ray ends its idle workers
                total += process.memory_full_info().pss
        return total >> 20


@contextmanager
def serving(
    command: Sequence[str], cfg: Path, photo: Path, headers: dict[str, str] | None = None
) -> Iterator[Running]:
    """It counts as ready once it has answered the photo."""
    port, started = reserve_ports(1)[0], time.perf_counter()
    url = f"http://127.0.0.1:{port}/detect"
    arguments = [sys.executable, "-m", *command, "--model", str(cfg), "--port", port]
    with (
        tempfile.TemporaryDirectory() as data,  # so that no store is left in the user's folder
        psutil.Popen(
            arguments, stdout=subprocess.DEVNULL, env=os.environ | {"XDG_DATA_HOME": data}
        ) as process,
    ):
        try:
            while process.poll() is None and time.perf_counter() < started + START_SECONDS:
                with suppress(requests.ConnectionError):
                    if requests.post(url, photo.read_bytes(), headers=headers, timeout=600).ok:
                        break
                time.sleep(0.1)
            else:
                raise RuntimeError(f"{command[0]} did not start")
            yield Running(url, process, round(time.perf_counter() - started, 1))
        finally:
            if process.poll() is None:
                process.send_signal(signal.SIGINT)


def gpu_mib() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return int(subprocess.check_output(query).split()[0])


def sweep(server: Running, photo: Path, connections: Sequence[int], seconds: int) -> dict:
    """128 connections, the headline, are measured for five times as long as the others."""
    wrk(server.url, photo, max(connections), 1)
    loads = []
    for count in connections:
        time.sleep(0.3)  # for what the last round left in flight
        load = wrk(server.url, photo, count, seconds * (5 if count == 128 else 1))
        loads.append({**asdict(load), "host_mib": server.host_mib()})
    return {"ready_seconds": server.ready_seconds, "gpu_mib": gpu_mib(), "loads": loads}
