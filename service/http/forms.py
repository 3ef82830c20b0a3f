"""Turns a body into images and fields, piece by piece as it arrives."""

import io
from dataclasses import dataclass, field
from functools import lru_cache

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.datastructures import QueryParams

from ..errors import RequestError, TooLarge

MOST_FIELDS, FIELD_BYTES = 64, 1 << 20
URLENCODED_BYTES = 4096  # a longer body of that type is an image, as it is curl's default type


@dataclass(slots=True)
class Form:
    names: list[str] = field(default_factory=list)  # of the images
    images: list[bytes] = field(default_factory=list)
    fields: dict[str, str] = field(default_factory=dict)


class PlainReader:
    """The whole body is one image. A short one may be URL-encoded fields instead."""

    def __init__(self, form: Form, content_type: str) -> None:
        self._form = form
        self._urlencoded = "urlencoded" in content_type
        self._pieces: list[bytes] = []

    def write(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def finish(self) -> None:
        body = b"".join(self._pieces)
        self._form.names.append("image")
        self._form.images.append(body)
        if self._urlencoded and len(body) < URLENCODED_BYTES:
            self._form.fields.update(QueryParams(body))

    def close(self) -> None:
        self._pieces.clear()


class MultipartReader:
    """Each part with a file name is an image.

    Starlette's reader is built on the same parser, but its temporary files take far longer.
    """

    def __init__(self, form: Form, content_type: str, most_images: int) -> None:
        self._form = form
        self._most_images = most_images
        self._field_count = 0
        self._ended = False
        # Of the part that is being read:
        self._header_name = self._header_value = self._disposition = b""
        self._name = ""
        self._is_file = False
        self._content = io.BytesIO()

        _, options = parse_options_header(content_type)
        if b"boundary" not in options:
            raise _unreadable("its Content-Type has no boundary")
        try:
            self._parser = MultipartParser(options[b"boundary"])
        except FormParserError as error:
            raise _unreadable(str(error)) from None
        self._parser.callbacks = {
            "on_header_field": self._on_header_name,
            "on_header_value": self._on_header_value,
            "on_header_end": self._on_header_end,
            "on_headers_finished": self._on_headers_finished,
            "on_part_data": self._on_content,
            "on_part_end": self._on_part_end,
            "on_end": self._on_end,
        }

    def write(self, piece: bytes) -> None:
        try:
            self._parser.write(piece)
        except FormParserError as error:
            raise _unreadable(str(error)) from None

    def finish(self) -> None:
        if not self._ended:
            raise RequestError("the multipart body is cut short: its closing boundary is missing")

    def close(self) -> None:
        """The callbacks make a cycle, which would hold memory until a garbage collection."""
        self._parser.callbacks = {}
        self._content.close()

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def _on_header_end(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._disposition = self._header_value
        self._header_name = self._header_value = b""

    def _on_headers_finished(self) -> None:
        self._name, self._is_file = _parse_disposition(self._disposition)
        self._disposition = b""
        if not self._is_file:
            self._field_count += 1
            if self._field_count > MOST_FIELDS:
                raise _unreadable(f"it is over the limit of {MOST_FIELDS} fields")
        elif len(self._form.images) == self._most_images:
            raise TooLarge(f"the request is over the limit of {self._most_images} images")

    def _on_content(self, data: bytes, start: int, end: int) -> None:
        self._content.write(memoryview(data)[start:end])
        if not self._is_file and self._content.tell() > FIELD_BYTES:
            raise _unreadable("a field with no file name is over the limit of 1 MiB")

    def _on_part_end(self) -> None:
        content, self._content = self._content.getvalue(), io.BytesIO()
        if self._is_file:
            self._form.names.append(self._name)
            self._form.images.append(content)
        else:
            self._form.fields[self._name] = _text(content)

    def _on_end(self) -> None:
        self._ended = True


@lru_cache(256)  # a client sends the same few again and again, and they are slow to parse
def _parse_disposition(header: bytes) -> tuple[str, bool]:
    """A part's name, which for a file is the file's own if it has one, and whether it is a file."""
    if header.count(b";") > 255:  # more than a file's name can hold, and each takes a microsecond
        raise _unreadable("a part's Content-Disposition has too many parameters")
    _, options = parse_options_header(header)
    if b"name" not in options:
        raise _unreadable("a part has no name in its Content-Disposition")
    return _text(options.get(b"filename") or options[b"name"]), b"filename" in options


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def _unreadable(cause: str) -> RequestError:
    return RequestError(f"the multipart body cannot be read: {cause}")
