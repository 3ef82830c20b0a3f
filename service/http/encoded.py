"""Images that come as base64: alone, in a JSON object, or in a URL-encoded form.

The content tells what a body is, and not its Content-Type. Clients send raw images as
`application/json`, and curl calls anything a URL-encoded form.
"""

import binascii
import json
import re
from typing import Any

from ..errors import RequestError, TooLarge
from .numbers import LONGEST

MOST_JSON_VALUES = 10_000  # each becomes an object of Python's, far larger than its text
URLENCODED_MIB = 16

_BOM = rb"(?:\xef\xbb\xbf)?"
_DATA_URL = rb"(?i:data:[^,]{0,200};base64,)"
# No image's file starts with 24 letters of base64.
_BASE64 = re.compile(rb"%s\s{0,16}(?:%s|(?=[\w+/-]{24}))" % (_BOM, _DATA_URL))
_JSON = re.compile(rb"%s\s{0,256}\{" % _BOM)
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")

is_json = _JSON.match


def from_base64(text: bytes) -> bytes | None:
    """None if it is not base64. It may be a `data:` URL, URL-safe, in lines, or unpadded."""
    if not (start := _BASE64.match(text)):
        return None
    letters = text[start.end() :].translate(_FROM_URL_SAFE, b" \t\r\n").rstrip(b"=")
    try:
        return binascii.a2b_base64(letters + b"=" * (-len(letters) % 4), strict_mode=True)
    except binascii.Error:
        return None


def read_json(body: bytes, most_images: int) -> tuple[dict[str, bytes], dict[str, Any]]:
    """The images by name, and the other members."""
    # Each value inside the object follows one of these, and a `data:` URL has a comma too.
    if sum(map(body.count, b",[{")) > MOST_JSON_VALUES + 2 * most_images:
        raise TooLarge(f"the JSON is over the limit of {MOST_JSON_VALUES:,} values")
    try:
        # Not strict, to allow the line breaks that the `base64` command writes.
        members = json.loads(body.decode("utf-8-sig"), strict=False, parse_int=_integer)
    except (ValueError, RecursionError) as error:
        raise RequestError(f"the body starts as JSON, but cannot be read: {error}") from None
    texts: dict[str, object] = {}
    for key in ("image", "images"):
        value = members.pop(key, None)
        if isinstance(value, list):
            texts |= {f"{key}[{index}]": text for index, text in enumerate(value)}
        elif value is not None:
            texts[key] = value
    check_image_count(len(texts), most_images)
    return {name: _require_base64(name, text) for name, text in texts.items()}, members


def read_urlencoded_image(value: bytes) -> bytes:
    """Its plus signs are base64's own, which `curl -d` does not escape."""
    if len(value) > URLENCODED_MIB << 20:
        raise TooLarge(
            f"an image in a URL-encoded form is over the limit of {URLENCODED_MIB} MiB; send it "
            "as the body, or as a multipart file"
        )
    # `unquote` takes a microsecond and 100 bytes for each escape. Quoted-printable has the same
    # escapes, with = for %, and its decoder is in C.
    unescaped = binascii.a2b_qp(value.replace(b"=", b"=3D").replace(b"%", b"="))
    return _require_base64("image", unescaped.decode("latin-1"))


def check_image_count(count: int, most: int) -> None:
    if count > most:
        raise TooLarge(f"the request is over the limit of {most} images")


def _integer(digits: str) -> int | float:
    """The time that `int` takes grows with the square of the length."""
    return int(digits) if len(digits) <= LONGEST else float(digits)


def _require_base64(name: str, text: object) -> bytes:
    image = from_base64(text.encode()) if isinstance(text, str) and text.isascii() else None
    if image is None:
        raise RequestError(
            f"{name} is not an image in base64, nor a data: URL of one. The server fetches no "
            "address and opens no path"
        )
    return image
