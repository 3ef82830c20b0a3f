"""Posts each alert to one address, signed as standardwebhooks.com describes."""

import base64
import hmac
import math
import time
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import NamedTuple

import orjson

from ...store.records import EventQuery
from ...store.writer import Writer
from .addresses import Address
from .sender import IDLE_SECONDS, Sender, StoredEvent, backoff

ANSWER_SECONDS = 10
LONGEST_PAUSE, LONGEST_ASKED = 60, 3600  # seconds: of our own backoff, and by Retry-After
MOST_PENDING = 1000  # further alerts wait in the store
BUSY = (429, 503)


class Failure(NamedTuple):
    cause: str
    is_away: bool = False  # any other alert would fare the same
    retry_after: float = 0


@dataclass
class _Pending:
    alert: StoredEvent
    due: float  # by `time.monotonic`
    failures: int = 0


class Webhook(Sender):
    """Alerts keep their order while it is away. But one that it chokes on holds up no other."""

    def __init__(self, name: str, address: Address, writer: Writer, key: bytes | None) -> None:
        super().__init__(name, address, writer)
        self._key = key
        self._pending: dict[int, _Pending] = {}  # by id
        self._absences, self._away_until = 0, 0.0

    @property
    def waiting(self) -> int:
        return len(self._pending)

    def _resume(self, unfinished: list[int]) -> None:
        for id in unfinished:
            self._add(self._writer.store.events(EventQuery(after=id - 1, before=id + 1)).events)

    def _release(self) -> None:
        self._pending = {}

    def _add(self, alerts: list[StoredEvent]) -> None:
        self._pending |= {alert["id"]: _Pending(alert, time.monotonic()) for alert in alerts}

    def _step(self) -> float:
        alerts, self._read_to = self._read(MOST_PENDING - len(self._pending), "alert")
        self._add(alerts)
        if not self._pending:
            return IDLE_SECONDS
        first = min(self._pending.values(), key=lambda pending: pending.due)
        if (pause := max(first.due, self._away_until) - time.monotonic()) > 0:
            return min(pause, IDLE_SECONDS)
        fresh = self._fresh([pending.alert for pending in self._pending.values()])
        if len(fresh) < len(self._pending):
            self._pending = {alert["id"]: self._pending[alert["id"]] for alert in fresh}
        elif self._attempt(first):
            del self._pending[first.alert["id"]]
        else:
            return 0
        self._save(list(self._pending))
        return 0

    def _attempt(self, pending: _Pending) -> bool:
        failure = post(self._address, pending.alert, self._key)
        self._note(failure and failure.cause)
        self._absences = self._absences + 1 if failure and failure.is_away else 0
        if failure is None:
            self.sent += 1
        elif failure.is_away:
            pause = max(backoff(self._absences, LONGEST_PAUSE), failure.retry_after)
            self._away_until = time.monotonic() + pause
        else:
            pending.failures += 1
            pending.due = time.monotonic() + backoff(pending.failures, LONGEST_PAUSE)
        return failure is None


def post(address: Address, alert: StoredEvent, key: bytes | None) -> Failure | None:
    """It uses no proxy and follows no redirect, as either would be shown the address's secrets."""
    body, place = orjson.dumps(alert), (address.host, address.port)
    context, is_connected = address.tls_context(), False
    connection = (
        HTTPSConnection(*place, timeout=ANSWER_SECONDS, context=context)
        if context
        else HTTPConnection(*place, timeout=ANSWER_SECONDS)
    )
    try:
        with closing(connection):
            connection.connect()
            is_connected = True
            connection.request("POST", address.path, body, _headers(address, alert, body, key))
            with connection.getresponse() as reply:
                status, asked = reply.status, reply.getheader("Retry-After", "")
    except OSError as error:
        return Failure(address.fault(error), is_away=not is_connected)
    except HTTPException:
        return Failure("its answer is not HTTP")
    if status // 100 == 2:
        return None
    fix = ", a redirect; give the address that it leads to" if status // 100 == 3 else ""
    retry_after = min(float(asked), LONGEST_ASKED) if asked.strip().isdecimal() else 0
    return Failure(f"it answers {status}{fix}", status in BUSY, retry_after)


def _headers(
    address: Address, alert: StoredEvent, body: bytes, key: bytes | None
) -> dict[str, str]:
    # A new store starts its ids again, and a receiver would take those for repeats.
    id, now = f"alert_{alert['id']}_{math.floor(alert['time'] * 1000)}", int(time.time())
    headers = {
        "Content-Type": "application/json",
        "User-Agent": "yoloserve",
        "webhook-id": id,
        "webhook-timestamp": str(now),
    }
    if key:
        signature = hmac.digest(key, f"{id}.{now}.".encode() + body, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    if address.user or address.password:
        login = f"{address.user}:{address.password}".encode()
        headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    return headers
