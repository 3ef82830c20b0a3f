"""A server's rate with each kind of input that people send.

    python -m tools.peers.inputs MODEL.cfg PHOTO.jpg [CONNECTIONS]

Needs wrk. Options of `serve` come from its variables. For the kinds that the CPU decodes, it also
measures how many a second all the cores can decode when they do nothing else. Forms of 16 photos
go over a quarter of the connections.
"""

import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin

import cv2
import numpy as np
import typer

from .servers import OURS, Running, gpu_mib, serving
from .wrk import wrk

# As long as curl's. The search for one of a single letter takes six times as long.
BOUNDARY = 24 * "-" + "d74496d66958873e"
FORM_TYPE = f"multipart/form-data; boundary={BOUNDARY}"


@dataclass(frozen=True)
class Input:
    name: str
    body: bytes
    route: str = "/detect"
    content_type: str = "application/octet-stream"
    decoded_by_cpu: bool = False
    photos: int = 1


def inputs(photo: Path) -> list[Input]:
    data, picture = photo.read_bytes(), cv2.imread(str(photo))
    form = _form(data, 1)
    frame = _encode(cv2.resize(picture, (1920, 1080)), ".jpg", cv2.IMWRITE_JPEG_QUALITY, 80)
    progressive = _encode(picture, ".jpg", cv2.IMWRITE_JPEG_PROGRESSIVE, 1)
    return [
        Input("the photo", data),
        Input("as a form", form, content_type=FORM_TYPE),
        Input("16 in a form", _form(data, 16), content_type=FORM_TYPE, photos=16),
        Input("answered with format=jpeg", data, "/detect?format=jpeg", decoded_by_cpu=True),
        Input("on the DeepStack route", form, "/v1/vision/detection", FORM_TYPE),
        Input("at 1080p", frame),
        Input("at 1080p, with 7 bytes after its end", frame + bytes(7)),
        Input("at 1080p, in 9 views", frame, "/detect?tile=640"),
        Input("as a progressive JPEG", progressive, decoded_by_cpu=True),
        Input("as a PNG", _encode(picture, ".png"), decoded_by_cpu=True),
    ]


def _form(data: bytes, copies: int) -> bytes:
    head = f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="image"; filename="a.jpg"\r\n\r\n'
    return (head.encode() + data + b"\r\n") * copies + f"--{BOUNDARY}--\r\n".encode()


def _encode(picture: np.ndarray, suffix: str, *options: int) -> bytes:
    return cv2.imencode(suffix, picture, options)[1].tobytes()


def _decodes_a_second(data: bytes) -> float:
    count, started = 0, time.perf_counter()
    while time.perf_counter() < started + 1:
        cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
        count += 1
    return count / (time.perf_counter() - started)


def decoding_ceiling(data: bytes) -> float:
    cores = len(os.sched_getaffinity(0))
    with ProcessPoolExecutor(cores) as pool:
        return sum(pool.map(_decodes_a_second, [data] * cores))


def measure(server: Running, photo: Path, connections: int, seconds: int) -> None:
    with tempfile.NamedTemporaryFile() as file:
        wrk(server.url, photo, connections, 2)
        print(f"ready in {server.ready_seconds} s; one client: {wrk(server.url, photo, 1, 1)}")
        for kind in inputs(photo):
            time.sleep(0.5)  # for what the last load left in flight
            Path(file.name).write_bytes(kind.body)
            url = urljoin(server.url, kind.route)
            clients = connections if kind.photos == 1 else max(1, connections // 4)
            load = wrk(url, Path(file.name), clients, seconds, kind.content_type)
            rate = kind.photos * load.per_second
            line = f"{kind.name}: {rate:.0f} photos a second, p99 {load.p99_ms:.0f} ms"
            line += f", {load.shed + load.broken} failed, GPU memory {gpu_mib()} MiB"
            if kind.decoded_by_cpu:
                line += f"; the cores decode {decoding_ceiling(kind.body):.0f}"
            print(line, flush=True)


def main(cfg: Path, photo: Path, connections: int = typer.Argument(128), seconds: int = 3) -> None:
    with serving(OURS, cfg, photo) as server:
        measure(server, photo, connections, seconds)


if __name__ == "__main__":
    typer.run(main)
