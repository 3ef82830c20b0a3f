"""The worker: it listens on a socket, and has a session for each replica that connects."""

import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

from yoloserve.engines.errors import EngineError

from ...settings import Settings
from ..metrics import Metrics
from .channel import Channel
from .session import Session
from .shelf import Shelf


class Worker:
    def __init__(self, settings: Settings, metrics: Metrics, address: Path) -> None:
        self._shelf = Shelf(settings, metrics)
        self._address = address
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(address))
        address.chmod(0o600)  # whoever connects can run code here
        self._listener.listen()
        self._sessions: set[Session] = set()
        self._last_used = time.monotonic()
        self._acceptor = threading.Thread(target=self._accept, name="accept", daemon=True)
        self._acceptor.start()

    def expect_replica(self) -> None:
        self._last_used = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        """For how long no replica has been connected."""
        return 0 if self._sessions else time.monotonic() - self._last_used

    def check_health(self) -> None:
        if not self._acceptor.is_alive():
            raise EngineError("it can accept no more connections; is it out of file descriptors?")
        self._shelf.check_health()

    def close(self) -> None:
        """Hang up on the replicas. It does not wait, as a batch may hang."""
        self._address.unlink(missing_ok=True)
        with suppress(OSError):  # it is closed already
            self._listener.shutdown(socket.SHUT_RDWR)
        for session in self._sessions.copy():
            session.channel.hang_up()

    def _accept(self) -> None:
        with self._listener, suppress(OSError):  # `close` ends it so
            while True:
                session = Session(Channel(self._listener.accept()[0]), self._shelf)
                self._sessions.add(session)
                threading.Thread(target=self._run, args=[session], daemon=True).start()

    def _run(self, session: Session) -> None:
        try:
            session.run()
        finally:
            self._last_used = time.monotonic()
            self._sessions.discard(session)
