"""Receives a request's body within the limits on its size, its time and the replica's memory."""

import asyncio
import time
from contextlib import suppress
from typing import Self

from starlette.requests import ClientDisconnect, Request

from ..errors import Full, RequestError, TooLarge, TooSlow, Unauthorized
from ..server.admission import Body, Displaced
from ..server.replica import Replica
from .forms import SHORT_BYTES, Form, MultipartReader, PlainReader
from .keys import AWAITED_FIELD, WRONG_KEY, is_key

UPLOAD_SECONDS = 120


class Upload:
    """Its bytes count against the replica's memory until its `with` block ends."""

    def __init__(self, replica: Replica, request: Request) -> None:
        self._replica = replica
        self._settings = replica.settings
        self._bodies = replica.bodies
        self._request = request
        self._form = Form()
        self._deadline = asyncio.timeout(UPLOAD_SECONDS)
        self._body = Body(has_key=AWAITED_FIELD not in request.scope)
        self._parsing_seconds = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._release()

    async def read(self) -> Form:
        self._check_size(_declared_size(self._request))
        try:
            await self._receive_in_time()
            if not self._body.has_key:
                raise Unauthorized(WRONG_KEY)
        except (Displaced, TooLarge, TooSlow, Full):
            raise  # at once, as these replies stop an upload or have the proxy hold others back
        except RequestError:
            if not self._body.has_key:
                size = self._body.size
                self._release()
                await delay_refusal(self._replica, self._request, size, self._parsing_seconds)
            raise
        self._request.scope.pop(AWAITED_FIELD, None)
        return self._form

    async def _receive_in_time(self) -> None:
        try:
            async with self._deadline:
                self._bodies.start_upload(self._body, interrupt=self._interrupt)
                await self._receive()
        except TimeoutError:
            if self._body.displaced:
                raise Displaced from None
            raise TooSlow(f"the upload took over {UPLOAD_SECONDS} s") from None
        finally:
            self._bodies.end_upload(self._body)

    async def _receive(self) -> None:
        reader = self._choose_reader()
        size, fits, more = 0, True, True
        try:
            while more:
                message = await self._request.receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                piece, more = message.get("body", b""), message.get("more_body", False)
                size += len(piece)
                self._check_size(size)
                # With no room left, read on and keep nothing: a client hears no reply mid-upload.
                fits = fits and self._bodies.take(self._body, len(piece))
                if fits:
                    started = time.perf_counter()
                    reader.write(piece)
                    if not more:
                        reader.finish()
                    self._parsing_seconds += time.perf_counter() - started
                    if not self._body.has_key and self._form_has_key():
                        fits = self._bodies.accept_key(self._body)
        finally:
            reader.close()
        if not fits:
            raise Full("the server is busy with other uploads; try again shortly")

    def _choose_reader(self) -> MultipartReader | PlainReader:
        content_type = _header(self._request, b"content-type").decode("latin-1")
        if content_type.lower().startswith("multipart/form-data"):
            return MultipartReader(self._form, content_type, self._settings.max_images)
        return PlainReader(self._form, self._settings.max_images, self._body.has_key)

    def _check_size(self, size: int) -> None:
        if size > self._bodies.largest:
            limit = self._settings.max_request_mib
            raise TooLarge(f"the request is over the limit of {limit:g} MiB")

    def _form_has_key(self) -> bool:
        offered = self._form.last(self._request.scope[AWAITED_FIELD])
        # This runs for each piece, so a field of a megabyte must not be encoded each time.
        return len(offered) < SHORT_BYTES and is_key(self._settings, offered.encode())

    def _interrupt(self) -> None:
        if not self._deadline.expired():
            self._deadline.reschedule(0)

    def _release(self) -> None:
        self._bodies.release(self._body)
        # An error's traceback can keep this object alive until the next garbage collection.
        self._form.images.clear()
        self._form.fields.clear()
        self._form.json.clear()


async def delay_refusal(
    replica: Replica, request: Request, received: int = 0, parsing_seconds: float = 0
) -> None:
    """Wait for the turn of a client without the key. Ray would keep what it sends meanwhile."""
    size = min(max(received, _declared_size(request)), replica.bodies.largest)
    with replica.refusals.turn(size, parsing_seconds) as seconds, suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while (await request.receive())["type"] != "http.disconnect":
                pass


def _declared_size(request: Request) -> int:
    return int(_header(request, b"content-length") or 0)


def _header(request: Request, name: bytes) -> bytes:
    """`request.headers` takes several times as long, and every upload comes through here."""
    for key, value in request.scope["headers"]:
        if key == name:
            return value
    return b""
