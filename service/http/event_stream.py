"""A reply of server-sent events."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

HEADERS = {
    "Cache-Control": "no-store",
    "X-Accel-Buffering": "no",  # or nginx, as an ingress, would hold the events back
    "Connection": "close",  # which is what ends the stream after a HEAD request
}


class EventStream(StreamingResponse):
    def __init__(
        self, source: AsyncGenerator[Any, None], write: Callable[[Any], bytes], first: bytes = b""
    ) -> None:
        """`write` gives the events for what `source` yields. `first` has fields to start with."""

        async def body() -> AsyncIterator[bytes]:
            yield b"retry: 1000\n%s\n" % first
            async for part in source:
                # With no event, a comment keeps proxies from closing the connection.
                yield write(part) or b":\n\n"

        self._source = source
        super().__init__(body(), 200, HEADERS, "text/event-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._source):  # even if the client hangs up in the middle of a write
            await super().__call__(scope, receive, send)
