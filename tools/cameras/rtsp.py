"""A real RTSP server, mediamtx, and threads that feed it a clip as a camera would."""

import base64
import hashlib
import itertools
import json
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from yoloserve.service.ray.local import reserve_ports

from ..x265 import on_a_thread_of_its_own

USER = "viewer"
START_SECONDS = 60


@dataclass(frozen=True)
class Clip:
    codec: str  # h264 or hevc
    width: int
    height: int
    fps: int
    packets: list[bytes]


@on_a_thread_of_its_own
def encode(
    pictures: Iterable[np.ndarray],
    fps: int,
    keyframe_every: int,
    codec: str = "h264",
    crf: int = 23,
) -> Clip:
    """As a camera does: no frame refers to a later one, and each keyframe can be joined at."""
    library = {"h264": "x264", "hevc": "x265"}[codec]
    encoder = av.CodecContext.create(f"lib{library}", "w")
    settings = f"keyint={keyframe_every}:scenecut=0:repeat-headers=1:open-gop=0"
    encoder.options = {
        "preset": "veryfast",
        "tune": "zerolatency",
        "crf": str(crf),
        f"{library}-params": settings + (":log-level=none" if codec == "hevc" else ""),
    }
    encoder.pix_fmt, encoder.time_base, encoder.framerate = "yuv420p", Fraction(1, fps), fps
    packets = []
    for index, picture in enumerate(pictures):
        if not encoder.is_open:
            encoder.height, encoder.width = picture.shape[:2]
        frame = av.VideoFrame.from_ndarray(picture, format="bgr24")
        frame.pts = index
        packets += encoder.encode(frame)
    packets += encoder.encode(None)
    return Clip(codec, encoder.width, encoder.height, fps, list(map(bytes, packets)))


@contextmanager
def rtsp_server(password: str | None = None, tls: tuple[int, Path] | None = None) -> Iterator[str]:
    """Yields its host and port. With a `password`, the paths under locked/ need it from USER.

    `tls` is a further port, for rtsps://, and its certificate. The key lies beside that, as .key.
    """
    port = int(reserve_ports(1)[0])
    anyone = [{"action": "publish"}, {"action": "read", "path": "~^[^/]*$"}]
    users = [{"user": "any", "permissions": anyone}]
    if password:
        digest = base64.b64encode(hashlib.sha256(password.encode()).digest()).decode()
        users.append(
            {"user": USER, "pass": f"sha256:{digest}", "permissions": [{"action": "read"}]}
        )
    config = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
        "logLevel": "error",
        "readTimeout": "600s",
        "writeQueueSize": 4096,  # packets; a detailed 1080p keyframe would overflow the usual 512
        "rtspAddress": f"127.0.0.1:{port}",
        "rtspTransports": ["tcp"],
        "authInternalUsers": users,
        "paths": {"all_others": {}},
    }
    if tls:
        config |= {
            "rtspEncryption": "optional",
            "rtspsAddress": f"127.0.0.1:{tls[0]}",
            "rtspServerCert": str(tls[1]),
            "rtspServerKey": str(tls[1].with_suffix(".key")),
        }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mediamtx.yml").write_text(json.dumps(config))
        with subprocess.Popen(["mediamtx", "mediamtx.yml"], cwd=folder) as process:
            try:
                _wait_for_port(tls[0] if tls else port, process)  # which it opens last
                yield f"127.0.0.1:{port}"
            finally:
                process.kill()


def _wait_for_port(port: int, process: subprocess.Popen) -> None:
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.05)
    raise RuntimeError("mediamtx did not start")


class Publisher:
    """Sends a clip again and again in real time, for the length of a `with` block.

    Set `clip` to change what it sends from the next round on, and `is_frozen` to send nothing.
    """

    def __init__(self, url: str, clip: Clip, delay: float = 0) -> None:
        self.url, self.clip, self.is_frozen = url, clip, False
        self.sent = 0
        self.most_late = 0.0  # seconds by which a frame has missed its time
        self._delay = delay
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._send, daemon=True)

    def __enter__(self) -> "Publisher":
        self._output = av.open(self.url, "w", format="rtsp", options={"rtsp_transport": "tcp"})
        clip = self.clip
        self._stream = self._output.add_mux_stream(
            clip.codec, clip.fps, width=clip.width, height=clip.height
        )
        self._output.start_encoding()
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopped.set()
        self._thread.join()
        self._output.close()

    def _send(self) -> None:
        start, fps = time.monotonic() + self._delay, self.clip.fps
        rounds = (self.clip.packets for _ in itertools.count())
        for index, data in enumerate(itertools.chain.from_iterable(rounds)):
            due = start + index / fps
            if self._stopped.wait(max(0, due - time.monotonic())):
                return
            if not self.is_frozen:
                packet = av.Packet(data)
                packet.stream, packet.time_base = self._stream, Fraction(1, fps)
                packet.pts = packet.dts = index
                self._output.mux(packet)
                self.sent += 1
                self.most_late = max(self.most_late, time.monotonic() - due)
