"""Publishes every event to a broker, and keeps what is retained there up to date."""

import logging
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import orjson

from ...store.writer import Writer
from ...video.cameras.config import CameraConfig
from ...video.cameras.status import Status
from . import home_assistant
from .addresses import Address
from .broker import NOT_AUTHORIZED, BrokerConnection, Message
from .sender import IDLE_SECONDS, Sender, StoredEvent, backoff

log = logging.getLogger(__name__)

LONGEST_PAUSE = 10  # seconds between attempts to connect
MOST_AT_ONCE = 500  # events
# Mosquitto 2.0 hangs up after 20 refusals, so a topic that it refuses is left alone this long.
BARRED_SECONDS = 600


class KnownCamera(NamedTuple):
    config: CameraConfig
    status: Status | None  # None until this server counts it, and has read its totals


class Mqtt(Sender):
    """Keep `cameras` set to all that there are. While that is None, nothing is published."""

    def __init__(self, name: str, address: Address, writer: Writer) -> None:
        super().__init__(name, address, writer)
        self.cameras: Sequence[KnownCamera] | None = None
        self._prefix, self._client_id = address.path, f"yoloserve-{secrets.token_hex(6)}"
        self._connection: BrokerConnection | None = None
        self._failures, self._retry_at = 0, 0.0
        self._topics: set[str] = set()  # that may hold something of ours; the store keeps these
        self._retained: dict[str, bytes] = {}  # that the broker is known to have
        self._discovery: dict[str, tuple[CameraConfig, dict[str, bytes]]] = {}  # by camera
        self._barred: dict[str, float] = {}  # refused topics, and when to try each again

    @property
    def waiting(self) -> int:
        read_to = self._read_to
        return 0 if read_to is None else max(0, self._writer.last_id - read_to)

    def _resume(self, unfinished: list[str]) -> None:
        self._topics = set(unfinished)

    def _release(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _step(self) -> float:
        if self.cameras is None:
            return IDLE_SECONDS
        if (pause := self._retry_at - time.monotonic()) > 0:
            return pause
        try:
            if self._connection is None:
                self._connection = BrokerConnection(self._address, self._client_id, self._forget)
                self._forget()
            self._connection.check()
            self._publish_retained(self.cameras)  # first, so that an alert finds its entity
            has_more = self._publish_events()
        except OSError as error:
            self._release()
            self._note(self._address.fault(error))
            self._failures += 1
            self._retry_at = time.monotonic() + backoff(self._failures, LONGEST_PAUSE)
            return 0
        self._failures = 0
        self._note(None)
        return 0 if has_more else IDLE_SECONDS

    def _forget(self) -> None:
        """On any thread."""
        self._retained = {}
        self.wake()

    def _publish_retained(self, cameras: Sequence[KnownCamera]) -> None:
        wanted, kept, retained = dict[str, bytes](), set[str](), self._retained
        for config, status in cameras:
            own = home_assistant.states(self._prefix, config, status or Status())
            own |= self._discovery_of(config)
            kept |= own.keys()
            if not status:  # a total that fell to 0 and came back would count twice there
                del own[f"{self._prefix}/{config.name}/counts"]
            wanted |= own
        gone = self._topics - kept
        if not kept <= self._topics:
            self._topics |= kept
            self._save(sorted(self._topics))
        # In this order, no sensor ever looks for a count that is not there.
        first = {topic: b"" for topic in gone if topic.endswith("/config")}
        last = dict.fromkeys(gone, b"") | {f"{self._prefix}/status": b"online"}
        payloads = (first | wanted | last).items()
        changes = {topic: payload for topic, payload in payloads if retained.get(topic) != payload}
        answers = self._publish(Message(*change, retain=True) for change in changes.items())
        retained |= compress(changes.items(), list(answers))
        if cleared := {topic for topic in gone if retained.get(topic) == b""}:
            self._topics -= cleared
            self._save(sorted(self._topics))

    def _discovery_of(self, config: CameraConfig) -> dict[str, bytes]:
        """It is wanted up to 50 times a second."""
        made_for, messages = self._discovery.get(config.name, (None, {}))
        if made_for != config:
            messages = home_assistant.discovery(self._prefix, config)
        self._discovery[config.name] = config, messages
        return messages

    def _publish_events(self) -> bool:
        """Returns whether there may be more."""
        before, (events, read_to) = self._read_to, self._read(MOST_AT_ONCE)
        fresh = self._fresh(events)
        try:
            for event, is_taken in zip(
                fresh, self._publish(map(self._message, fresh)), strict=True
            ):
                self.sent += is_taken
                self.given_up += not is_taken
                self._read_to = event["id"]
            self._read_to = read_to
        finally:
            if self._read_to != before:
                self._save(sorted(self._topics))
        return len(events) == MOST_AT_ONCE

    def _message(self, event: StoredEvent) -> Message:
        kind = "alerts" if event["kind"] == "alert" else "events"
        return Message(f"{self._prefix}/{event['camera']}/{kind}", orjson.dumps(event), False)

    def _publish(self, messages: Iterable[Message]) -> Iterator[bool]:
        """Yields whether the broker has taken each. Its rules may be meant to refuse some."""
        assert self._connection
        now = time.monotonic()
        pairs = [(one, self._barred.get(one.topic, 0) < now) for one in messages]
        allowed = [one for one, is_allowed in pairs if is_allowed]
        # A broker may hang up right after a refusal. If paho is still writing, it never reads that.
        answers = self._connection.publish(allowed, singly=self._failures > 0)
        for message, is_allowed in pairs:
            if refusal := is_allowed and next(answers):
                if message.topic not in self._barred:
                    log.error("the MQTT broker refuses messages to %s: %s", message.topic, refusal)
                self._barred[message.topic] = now + BARRED_SECONDS * (refusal == NOT_AUTHORIZED)
            yield is_allowed and not refusal
