"""Posts one picture at a fixed rate, whatever comes back, as many independent clients would.

It shares a machine with the server, so it has to cost little: hence epoll, and sendfile, with which
the kernel copies nothing.
"""

import math
import os
import re
import resource
import select
import socket
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

WARM_UP = 3  # seconds that are not counted
PROCESS_RATE = 20_000  # requests a second that one process is asked for
CONNECTIONS = 8000
LENGTH = re.compile(rb"content-length: *(\d+)")


@dataclass(frozen=True)
class Flood:
    sent: float  # a second, as are the outcomes
    outcomes: dict[str, float]
    health: dict[str, int]  # checks, each on a new connection, by their outcome
    slowest_health_ms: int


@dataclass
class Link:
    socket: socket.socket
    sent: int = 0
    reply: bytes = b""


class Sender:
    """A request takes an idle connection or a new one. With too many open, it is not sent."""

    def __init__(self, port: int, request: int, most: int) -> None:
        self._port, self._request, self._most = port, request, most
        self._size, self._poll = os.fstat(request).st_size, select.epoll()
        self._links: dict[int, Link] = {}
        self._idle: dict[int, Link] = {}
        self.counts: Counter[str] = Counter()

    def run(self, rate: float, seconds: float) -> None:
        started, due = time.perf_counter(), 0
        while (now := time.perf_counter() - started) < seconds:
            for _ in range(min(math.ceil(now * rate) - due, 256)):
                self._start()
                due += 1
            for number, events in self._poll.poll(max(0, due / rate - now)):
                self._advance(self._links[number], events)

    def _start(self) -> None:
        if self._idle:
            _, link = self._idle.popitem()
            link.sent = 0
            self._advance(link, select.EPOLLOUT)
        elif len(self._links) < self._most:
            link = Link(socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
            link.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link.socket.connect_ex(("127.0.0.1", self._port))
            self._links[link.socket.fileno()] = link
            self._poll.register(link.socket, select.EPOLLIN | select.EPOLLOUT | select.EPOLLET)

    def _advance(self, link: Link, events: int) -> None:
        try:
            while link.sent < self._size:
                left = self._size - link.sent
                link.sent += os.sendfile(link.socket.fileno(), self._request, link.sent, left)
                self.counts["sent"] += link.sent == self._size
            while events & select.EPOLLIN and not self._answered(link):
                if not (piece := link.socket.recv(65536)):
                    raise ConnectionError
                link.reply += piece
        except BlockingIOError:
            pass
        except OSError:
            if not self._idle.pop(link.socket.fileno(), None):
                self.counts["broken"] += 1
            self._close(link)

    def _answered(self, link: Link) -> bool:
        head, gap, body = link.reply.partition(b"\r\n\r\n")
        head = head.lower()
        if not gap or len(body) < int(LENGTH.findall(head)[0]):
            return False
        self.counts[f"{head[9:12].decode()} {'json' if b'/json' in head else 'text'}"] += 1
        link.reply = b""
        if b"connection: close" in head:
            self._close(link)
        else:
            self._idle[link.socket.fileno()] = link
        return True

    def _close(self, link: Link) -> None:
        del self._links[link.socket.fileno()]
        link.socket.close()


def _send(port: int, request: str, processes: int, rate: float, seconds: float) -> Counter[str]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with open(request, "rb") as file:
        sender = Sender(port, file.fileno(), CONNECTIONS // processes)
        sender.run(rate / processes, WARM_UP)
        sender.counts.clear()
        sender.run(rate / processes, seconds)
    return sender.counts


def _health(port: int) -> str:
    with suppress(OSError):
        connection = HTTPConnection("127.0.0.1", port, timeout=5)
        connection.request("GET", "/healthz")
        with connection.getresponse() as reply:
            return str(reply.status)
    return "unanswered"


def flood(url: str, picture: Path, rate: float, seconds: float) -> Flood:
    port, body = urlsplit(url).port or 80, picture.read_bytes()
    head = f"POST {urlsplit(url).path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
    count, health, slowest = math.ceil(rate / PROCESS_RATE), Counter[str](), 0.0
    with tempfile.NamedTemporaryFile() as request, ProcessPoolExecutor(count) as pool:
        Path(request.name).write_bytes(head.encode() + body)
        jobs = [pool.submit(_send, port, request.name, count, rate, seconds) for _ in range(count)]
        while wait(jobs, 0.5).not_done:
            asked = time.perf_counter()
            health[_health(port)] += 1
            slowest = max(slowest, time.perf_counter() - asked)
    totals = sum((job.result() for job in jobs), Counter[str]())
    rates = {name: round(total / seconds, 1) for name, total in totals.items()}
    return Flood(rates.pop("sent", 0), rates, dict(health), round(1e3 * slowest))
