"""Turns a body into images and fields, piece by piece as it arrives."""

import codecs
import io
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import unquote_plus

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from ..errors import BadOption, RequestError, TooLarge
from ..imaging import jpeg
from ..video.mjpeg import is_saved_stream
from . import encoded

MOST_FIELDS, FIELD_BYTES = 64, 1 << 20
MOST_ESCAPES = 100_000  # in a URL-encoded form, but for its images; Python undoes them one by one
SHORT_BYTES = 4096
CAPTION_BYTES = 1024
# A BMP or GIF file may start with letters and an equals sign too, but has a zero byte soon after.
_URLENCODED = re.compile(rb"(?![^\0]{0,64}\0)&?[\w.%\[\]-]{1,64}=")
_MULTIPART = re.compile(rb"(?i)--[^\r\n]{1,70}\r\ncontent-")
_LEAVE_HEADER = "Do not set that header yourself; your HTTP library writes it"


@dataclass(slots=True)
class Form:
    names: list[str] = field(default_factory=list)  # of the images
    images: list[bytes] = field(default_factory=list)
    fields: dict[str, list[str]] = field(default_factory=dict)  # a name may be repeated
    json: dict[str, Any] = field(default_factory=dict)  # a JSON body's members, but for its images

    def add_image(self, name: str, image: bytes) -> None:
        self.names.append(name)
        self.images.append(image)

    def add_field(self, name: str, value: str) -> None:
        self.fields.setdefault(name, []).append(value)

    def last(self, name: str) -> str:
        """A field's value, which is empty if there is no such field."""
        return self.fields[name][-1] if name in self.fields else ""

    def member(self, name: str) -> Any:
        """An option in the JSON, held to a field's size. None if it is missing or empty."""
        value = self.json.get(name)
        items = value if isinstance(value, list) else [value]
        if isinstance(value, dict):
            items = [*value, *value.values()]
        if any(isinstance(item, list | dict) for item in items):
            raise BadOption(f"{name} has a list or an object inside it, which no option takes")
        if sum(len(item) for item in items if isinstance(item, str)) > FIELD_BYTES:
            raise TooLarge(f"{name} is over the limit of 1 MiB")
        return None if value == "" else value


class PlainReader:
    """Any body but a multipart one. As a rule it is one image.

    Text is slow to read, and is read all at once. So of a client that has yet to show the key, only
    a short body is looked at, which may be a form with the key.
    """

    def __init__(self, form: Form, most_images: int, has_key: bool) -> None:
        self._form = form
        self._most_images = most_images
        self._has_key = has_key
        self._pieces: list[bytes] = []

    def write(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def finish(self) -> None:
        body = b"".join(self._pieces)
        self._pieces.clear()
        # A saved MJPEG stream starts with a boundary, and so would pass for a form.
        is_file = body.startswith(jpeg.SIGNATURE) or is_saved_stream(body)
        if is_file or not (self._has_key or len(body) < SHORT_BYTES):
            self._form.add_image("image", body)
        elif _MULTIPART.match(body):
            raise _unreadable(f"its Content-Type is not multipart/form-data. {_LEAVE_HEADER}")
        elif body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise RequestError("the body is text in UTF-16; send it in UTF-8")
        elif encoded.is_json(body):
            images, self._form.json = encoded.read_json(body, self._most_images)
            for name, image in images.items():
                self._form.add_image(name, image)
        elif decoded := encoded.from_base64(body):
            self._form.add_image("image", decoded)
        elif _URLENCODED.match(body):
            self._read_urlencoded(body)
        else:
            self._form.add_image("image", body)

    def close(self) -> None:
        self._pieces.clear()

    def _read_urlencoded(self, body: bytes) -> None:
        if body.count(b"&") >= MOST_FIELDS + self._most_images:
            raise TooLarge(f"the form is over the limit of {MOST_FIELDS} fields")
        escapes = 0
        for pair in filter(None, body.split(b"&")):
            name, _, value = pair.partition(b"=")
            if name == b"image":
                encoded.check_image_count(len(self._form.images) + 1, self._most_images)
                self._form.add_image("image", encoded.read_urlencoded_image(value))
            elif len(pair) > FIELD_BYTES:
                raise TooLarge("a field other than `image` is over the limit of 1 MiB")
            elif (escapes := escapes + pair.count(b"%")) > MOST_ESCAPES:
                raise TooLarge(
                    f"the fields other than `image` are over the limit of {MOST_ESCAPES:,} escapes"
                )
            else:
                self._form.add_field(unquote_plus(_text(name)), unquote_plus(_text(value)))


class MultipartReader:
    """A part is an image if it has a file name or an image's type, or is named `image`.

    Starlette's reader is built on the same parser, but its temporary files take far longer.
    """

    def __init__(self, form: Form, content_type: str, most_images: int) -> None:
        self._form = form
        self._most_images = most_images
        self._field_count = 0
        self._ended = False
        # Of the part that is being read:
        self._header_name = self._header_value = self._disposition = self._type = b""
        self._name = ""
        self._is_file = False  # it has a file name or an image's type
        self._content = io.BytesIO()

        options = _parameters("its Content-Type", content_type.encode("latin-1"))
        if b"boundary" not in options:
            raise _unreadable(f"its Content-Type has no boundary. {_LEAVE_HEADER}")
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
        name = self._header_name.lower()
        if name == b"content-disposition":
            self._disposition = self._header_value
        elif name == b"content-type":
            self._type = self._header_value
        self._header_name = self._header_value = b""

    def _on_headers_finished(self) -> None:
        self._name, has_file_name = _parse_disposition(self._disposition)
        self._is_file = has_file_name or self._type.lower().startswith(b"image/")
        self._disposition = self._type = b""
        if self._is_file:  # before its content is received
            encoded.check_image_count(len(self._form.images) + 1, self._most_images)

    def _on_content(self, data: bytes, start: int, end: int) -> None:
        self._content.write(memoryview(data)[start:end])
        if not self._is_file and self._name != "image" and self._content.tell() > FIELD_BYTES:
            raise _unreadable(
                "a field is over the limit of 1 MiB; if it is an image, name it `image`, or give "
                "it a file name"
            )

    def _on_part_end(self) -> None:
        content, self._content = self._content.getvalue(), io.BytesIO()
        if self._is_file or (self._name == "image" and not _is_caption(content)):
            encoded.check_image_count(len(self._form.images) + 1, self._most_images)
            self._form.add_image(self._name, content)
            return
        self._field_count += 1
        if self._field_count > MOST_FIELDS:
            raise _unreadable(f"it is over the limit of {MOST_FIELDS} fields")
        self._form.add_field(self._name, _text(content))

    def _on_end(self) -> None:
        self._ended = True


@lru_cache(256)  # a client sends the same few again and again, and they are slow to parse
def _parse_disposition(header: bytes) -> tuple[str, bool]:
    """A part's name, which for a file is the file's own if it has one, and whether it is a file."""
    options = _parameters("a part's Content-Disposition", header)
    if b"name" not in options:
        raise _unreadable("a part has no name in its Content-Disposition")
    return _text(options.get(b"filename") or options[b"name"]), b"filename" in options


def _parameters(name: str, header: bytes) -> dict[bytes, bytes]:
    if header.count(b";") > 255:  # more than a file's name can hold, and each takes a microsecond
        raise _unreadable(f"{name} has too many parameters")
    return parse_options_header(header)[1]


def _is_caption(content: bytes) -> bool:
    """Whether it is a few words, an id or a path, which a client may send beside its file."""
    return len(content) <= CAPTION_BYTES and _text(content).isprintable()


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _unreadable(cause: str) -> RequestError:
    return RequestError(f"the multipart body cannot be read: {cause}")
