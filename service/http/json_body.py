"""Reads a small body of JSON, whatever its `Content-Type`. No message repeats any of its text."""

import asyncio
import json
from typing import Any

import orjson
from starlette.requests import Request

from ..errors import RequestError, TooLarge, TooSlow
from .uploads import UPLOAD_SECONDS


async def read_json(request: Request, most_bytes: int) -> Any:
    body = bytearray()
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for piece in request.stream():
                body += piece
                if len(body) > most_bytes:
                    raise TooLarge(f"the body is over the limit of {most_bytes:,} bytes")
    except TimeoutError:
        raise TooSlow(f"the upload took over {UPLOAD_SECONDS} s") from None
    try:
        value = json.loads(body, object_pairs_hook=_mapping, parse_constant=str)
        orjson.dumps(value)  # what no reply could hold
    except RequestError:
        raise
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise RequestError(f"the body is not JSON: {error.msg}, at {where}") from None
    except (ValueError, TypeError, RecursionError):
        raise RequestError(
            "the body is not UTF-8, is nested too deeply, or has a number that is too long"
        ) from None
    return value


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Left alone, the second of two equal keys would silently take the place of the first."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise RequestError(f"the body has the key {key[:64]!r} twice in one object")
        mapping[key] = value
    return mapping
