"""One connection to an MQTT broker. It keeps no message for the next one: the store does that."""

import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from paho.mqtt.client import Client, DisconnectFlags, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from .addresses import Address
from .home_assistant import DISCOVERY

ANSWER_SECONDS, KEEPALIVE_SECONDS = 10, 20
MOST_UNANSWERED = 20  # paho's own limit
WELCOME = 0  # in place of a message's number
NOT_AUTHORIZED = "Not authorized"


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool


class BrokerConnection:
    """It raises OSError once it has failed. The broker then sets `PREFIX/status` to offline.

    `on_forgotten` is called, on another thread, when all that is retained should be sent again.
    """

    def __init__(self, address: Address, client_id: str, on_forgotten: Callable[[], None]) -> None:
        self._status, self._on_forgotten = f"{address.path}/status", on_forgotten
        self._answered = threading.Condition()  # paho's thread sets the next three
        self._answers: dict[int, ReasonCode] = {}  # by the number of their message
        self._end: str | None = None  # why it is closed
        self._window = 0  # messages that the broker lets wait for its answer; 0 until its welcome
        self._client = client = Client(
            CallbackAPIVersion.VERSION2, client_id, protocol=MQTTv5, reconnect_on_failure=False
        )
        client.on_socket_open, client.on_connect = _send_at_once, self._on_connect
        client.on_publish = lambda _client, _data, number, reason, _: self._answer(number, reason)
        client.on_message, client.on_disconnect = self._on_message, self._on_disconnect
        client.will_set(self._status, "offline", qos=1, retain=True)
        if address.user or address.password:
            client.username_pw_set(address.user, address.password or None)
        if context := address.tls_context():
            client.tls_set_context(context)
        client.connect(address.host, address.port, KEEPALIVE_SECONDS)
        client.loop_start()
        try:
            if refusal := self._refusal_of(WELCOME):
                is_login = refusal in (NOT_AUTHORIZED, "Bad user name or password")
                fix = ". Give a login as mqtt://USER:PASSWORD@HOST" if is_login else ""
                raise ConnectionError(f"it refuses the connection: {refusal}{fix}")
        except OSError:
            self.close()
            raise
        client.subscribe([(self._status, 0), (f"{DISCOVERY}/status", 0)])

    def check(self) -> None:
        if self._end:
            raise ConnectionError(self._end)

    def publish(self, messages: Iterable[Message], singly: bool) -> Iterator[str | None]:
        """Yields in their order as the broker answers: None, or why it has refused that one."""
        unanswered: deque[int] = deque()
        for topic, payload, retain in messages:
            unanswered.append(self._client.publish(topic, payload, 1, retain).mid)
            if singly or len(unanswered) == self._window:
                yield self._refusal_of(unanswered.popleft())
        yield from map(self._refusal_of, unanswered)

    def close(self) -> None:
        self._client.disconnect(ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message"))
        self._client.loop_stop()

    def _refusal_of(self, number: int) -> str | None:
        with self._answered:
            self._answered.wait_for(lambda: number in self._answers or self._end, ANSWER_SECONDS)
            if (reason := self._answers.pop(number, None)) is None:
                raise ConnectionError(self._end) if self._end else TimeoutError()
        return str(reason) if reason.is_failure else None

    def _answer(self, number: int, reason: ReasonCode) -> None:
        with self._answered:
            self._answers[number] = reason
            self._answered.notify()

    def _on_connect(self, _: Client, _data: Any, _flags: Any, reason: ReasonCode, own: Any) -> None:
        """paho pays no heed to the broker's limit, and a broker hangs up on who exceeds it."""
        self._window = min(getattr(own, "ReceiveMaximum", MOST_UNANSWERED), MOST_UNANSWERED)
        self._answer(WELCOME, reason)

    def _on_disconnect(
        self, _: Client, _data: Any, flags: DisconnectFlags, reason: ReasonCode, _own: Any
    ) -> None:
        cause = f": {reason}" if flags.is_disconnect_packet_from_server else ""
        hint = "" if self._window else ". Does it need mqtts://, or lack MQTT 5?"
        with self._answered:
            self._end = self._end or f"the connection has ended{cause}{hint}"
            self._answered.notify()

    def _on_message(self, _: Client, _data: Any, message: MQTTMessage) -> None:
        """Home Assistant has started, or the will of an earlier server has come late."""
        news = b"offline" if message.topic == self._status else b"online"
        if message.payload == news and not message.retain:
            self._on_forgotten()


def _send_at_once(_: Client, _data: Any, connection: Any) -> None:
    """Or a message may wait 40 ms for the one before it to be acknowledged."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
