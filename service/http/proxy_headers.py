"""The headers that a replica trades with the proxy. The other side is in ray/proxy/rules.cfg."""

import itertools
import logging
import re
from collections.abc import Mapping

from ..errors import Full
from ..server.replica import Replica
from .routes import ROUTES

log = logging.getLogger(__name__)

# X-Refused has a count for each of these, in this order.
REFUSED_ROUTES = tuple(route.path for route in ROUTES if route.detects)
WARN_AFTER = 10  # just after a start, a stray request comes without the header
_COUNTS = re.compile(b" ".join([rb"(\d{1,9})"] * len(REFUSED_ROUTES)))


class ProxyHeaders:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._unmarked = itertools.count(1)  # requests without the proxy's header
        self._expects_cors = bool(replica.settings.cors_origin)

    def read(self, headers: Mapping[bytes, bytes]) -> None:
        """X-Refused tells how many requests the proxy has refused since it last told a replica."""
        if counts := _COUNTS.fullmatch(headers.get(b"x-refused", b"")):
            for route, count in zip(REFUSED_ROUTES, map(int, counts.groups()), strict=True):
                if count:
                    self._replica.metrics.count_refused(route, count)
        elif next(self._unmarked) == WARN_AFTER:
            log.warning(
                "requests do not pass through yoloserve-haproxy, so overload will slow the "
                "server; see Overload in docs/faults.md"
            )
        if self._expects_cors and b"x-proxy-cors" not in headers:
            self._expects_cors = False
            log.warning(
                "the proxy does not know of --cors-origin, so pages cannot read its 429s and 503s; "
                "set YOLOSERVE_CORS_ORIGIN where each node of Ray is started"
            )

    def for_reply(self, error: Exception | None) -> list[tuple[bytes, bytes]]:
        """X-Room is how many requests the replica can hold. X-Full has the proxy refuse for it."""
        headers = [(b"x-room", b"%d" % self._replica.room)]
        if isinstance(error, Full):
            headers.append((b"x-full", b"1"))
        return headers
