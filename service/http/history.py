"""What the cameras have seen: stored events, their pictures, and counts by period."""

import asyncio
from dataclasses import replace
from datetime import datetime

import orjson
from starlette.requests import Request
from starlette.responses import Response

from ..errors import NotFound
from ..server.replica import Replica
from ..store.counts import counts_csv, counts_json
from ..store.records import EventPage
from ..store.store import Store
from ..video.cameras.listing import NAME
from .event_stream import EventStream
from .history_options import (
    LAST_ID,
    CountsOptions,
    EventsOptions,
    Options,
    StreamOptions,
    read_options,
    time_zones,
)
from .history_schema import COUNTS_DOCS, EVENTS_DOCS, PICTURE_DOCS, STREAM_DOCS
from .native import error_reply
from .protocol import Protocol, Route
from .replies import json_reply

UNCACHED = {"Cache-Control": "no-store"}


async def events(replica: Replica, request: Request) -> Response:
    """Stored events, oldest first. For the next page, give the last one's id as `after`."""
    options = await _options(EventsOptions, request.query_params.multi_items())
    is_newest_first = options.order == "newest"
    query = options.query(
        before=options.before, limit=options.limit, is_newest_first=is_newest_first
    )
    await _require_known(replica, query.camera)
    page = await replica.member.ask("read", Store.events, query)
    return json_reply({"events": page.events}, headers=UNCACHED)


async def event_stream(replica: Replica, request: Request) -> Response:
    """Events as they are stored, as server-sent events. `Last-Event-ID` resumes it with no gap."""
    given = request.query_params.multi_items()
    if last := request.headers.get("last-event-id", "").strip():
        given = [*(one for one in given if one[0].strip().lower() != "after"), ("after", last)]
    options = await _options(StreamOptions, given)
    query = options.query()
    replica.cameras.require_room()
    await _require_known(replica, query.camera)
    if options.after is None and query.start is None:
        query = replace(query, after=await replica.member.ask("read", Store.last_id))
    return EventStream(replica.cameras.feed.follow(query), _as_events, b"id: %d\n" % query.after)


def _as_events(page: EventPage) -> bytes:
    """An id with no data is no event, but a client that connects again goes on from it."""
    parts = [b"id: %d\ndata: %s\n\n" % (one["id"], orjson.dumps(one)) for one in page.events]
    return b"".join(parts) or b"id: %d\n\n" % page.read_to


async def event_picture(replica: Replica, request: Request) -> Response:
    """An alert's picture, as a JPEG."""
    typed, jpeg = request.path_params["id"], None
    if typed.isascii() and typed.isdecimal() and len(typed) < len(str(LAST_ID)):
        jpeg = await replica.member.ask("read", Store.picture, int(typed))
    if jpeg is None:
        raise NotFound("there is no such picture; only alerts have one, until --keep-days are over")
    return Response(jpeg, headers={"Cache-Control": "private, no-cache"}, media_type="image/jpeg")


async def camera_counts(replica: Replica, request: Request) -> Response:
    """Counts by minute, hour or day. `watched` is the seconds for which the camera was live."""
    options = await _options(CountsOptions, request.query_params.multi_items())
    query = options.query(request.path_params["name"], replica.settings.keep_days)
    await _require_known(replica, query.camera)
    if options.format == "json":
        body = await replica.member.ask("read", counts_json, query)
        return Response(body, headers=UNCACHED, media_type="application/json")
    body = await replica.member.ask("read", counts_csv, query, options.by_class)
    name = f"{query.camera}-{datetime.fromtimestamp(query.start, query.zone).date()}.csv"
    headers = UNCACHED | {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(body, headers=headers, media_type="text/csv")


async def _options(kind: type[Options], given: list[tuple[str, str]]) -> Options:
    if not time_zones.cache_info().currsize:
        await asyncio.to_thread(time_zones)
    return read_options(kind, given)


async def _require_known(replica: Replica, camera: str | None) -> None:
    """A camera that has been removed still has its history."""
    if camera is None or camera in replica.cameras.names:
        return
    if not (NAME.fullmatch(camera) and await replica.member.ask("read", Store.summaries, [camera])):
        replica.cameras.require(camera)


PROTOCOL = Protocol(
    prefix="/events",
    routes=(
        Route("GET", "/events", events, docs=EVENTS_DOCS),
        Route("GET", "/events/stream", event_stream, docs=STREAM_DOCS),
        Route("GET", "/events/{id}/picture", event_picture, docs=PICTURE_DOCS),
        Route("GET", "/cameras/{name}/counts", camera_counts, docs=COUNTS_DOCS),
    ),
    error_reply=error_reply,
)
