"""Reads a request's images within the limits, and checks its key."""

import asyncio
import hmac
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from typing import Self

from fastapi import Request
from python_multipart.exceptions import FormParserError
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from ..errors import Full, RequestError, TooLarge, TooSlow, Unauthorized
from ..server.replica import Replica

UPLOAD_SECONDS = 120


def check_key(replica: Replica, request: Request, from_form: str = "") -> None:
    if not (key := replica.settings.api_key):
        return
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    offered = [token.strip().encode("latin-1") * (scheme.lower() == "bearer"), from_form.encode()]
    if not any(hmac.compare_digest(key.encode(), attempt) for attempt in offered):
        raise Unauthorized(
            "the API key is missing or wrong; send it as `Authorization: Bearer KEY`"
        )


class _FormParser(MultiPartParser):
    ended = False

    def on_end(self) -> None:
        self.ended = True


@dataclass
class Upload:
    """Its bytes count against the replica's memory until its `with` block ends."""

    replica: Replica
    request: Request
    names: list[str] = field(default_factory=list)
    images: list[bytes] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)
    _held: int = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.replica.free_bytes += self._held
        # An error's traceback can keep this object alive until the next garbage collection.
        self.images.clear()

    async def read(self) -> None:
        headers = self.request.headers
        self._check_size(int(headers.get("content-length") or 0))
        self.replica.uploading += 1
        try:
            async with asyncio.timeout(UPLOAD_SECONDS):
                if headers.get("content-type", "").lower().startswith("multipart/form-data"):
                    await self._read_form()
                else:
                    self.names.append("image")
                    self.images.append(b"".join([piece async for piece in self._pieces()]))
        except TimeoutError:
            raise TooSlow(f"the upload took over {UPLOAD_SECONDS} s") from None
        finally:
            self.replica.uploading -= 1

    def _check_size(self, size: int) -> None:
        if size > self.replica.max_bytes:
            limit = self.replica.settings.max_request_mib
            raise TooLarge(f"the request is over the limit of {limit:g} MiB")

    async def _pieces(self) -> AsyncGenerator[bytes, None]:
        size, shed = 0, False
        async for piece in self.request.stream():
            size += len(piece)
            self._check_size(size)
            # With no room left, read on and keep nothing: a client hears no reply in mid-upload.
            shed = shed or len(piece) > self.replica.free_bytes
            if piece and not shed:
                self.replica.free_bytes -= len(piece)
                self._held += len(piece)
                yield piece
        if shed:
            raise Full("the server is busy with other uploads; try again shortly")

    async def _read_form(self) -> None:
        most = self.replica.settings.max_images
        parser = _FormParser(self.request.headers, self._pieces(), max_files=most, max_fields=64)
        parser.spool_max_size = self.replica.max_bytes  # never to disk
        try:
            form = await parser.parse()
        except (MultiPartException, FormParserError, LookupError, UnicodeError) as error:
            if str(error).startswith("Too many files"):
                raise TooLarge(f"the request is over the limit of {most} images") from None
            raise RequestError(f"the multipart body cannot be read: {error}") from None
        if not parser.ended:
            await form.close()
            raise RequestError("the multipart body is cut short: its closing boundary is missing")
        for name, value in form.multi_items():
            if isinstance(value, UploadFile):
                self.names.append(value.filename or name)
                self.images.append(value.file.read())
                value.file.close()
            else:
                self.fields[name] = value
