"""POST /track: a video in, and a line of JSON out for each frame, as soon as it is known."""

import asyncio
import json
from collections.abc import Awaitable
from contextlib import ExitStack, suppress
from typing import TypeVar

import orjson
from pydantic import BaseModel, Field
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ..errors import RequestError
from ..server.replica import Replica
from ..server.videos import VideoJob
from ..video.frames import Event, TrackedDetection
from ..video.regions import FORMS, SETTINGS_FORM, Regions, parse_regions
from ..video.scene import Scene
from ..video.sources import UPLOAD_FRAMES, UPLOAD_PIXELS
from ..video.tracking import LEAST_AHEAD
from .native import error_reply
from .options import DetectionOptions, read_options, read_query
from .protocol import Protocol, Route, pipeline_for
from .replies import problem_for
from .schema import FILE, KEYED, errors, form_schema, query_parameters, schema_of
from .uploads import Upload

T = TypeVar("T")

NDJSON = "application/x-ndjson"
STALLED_SECONDS = 60  # a client that reads nothing for this long loses its place


class TrackOptions(DetectionOptions):
    line: list[str] = Field(
        [], description=f"Count what crosses it: {FORMS['line']}, in pixels. {SETTINGS_FORM}"
    )
    zone: list[str] = Field([], description=f"Count what is in it: {FORMS['zone']} {SETTINGS_FORM}")
    anchor: str = Field("centre", description="The point of a box that counts: centre or feet.")
    mask: list[str] = Field([], description=f"Detect nothing in it: {FORMS['mask']}")
    privacy_mask: list[str] = Field([], description="The same as mask, as no picture is sent.")

    def regions(self) -> Regions:
        return parse_regions(self.line, self.zone, self.mask, self.privacy_mask, self.anchor)


async def track(replica: Replica, request: Request) -> Response:
    """Track and count the objects in a video, sent as the body or as the one file of a form.

    The reply is streamed, with a frame on each line. If the video turns out to be cut short, or
    the server fails, the last line is `{"error": "..."}`.
    """
    query_string = request.scope["query_string"]
    options = read_query(TrackOptions, query_string)  # a bad one is refused before the upload
    with ExitStack() as held:
        with Upload(replica, request) as upload:
            form = await upload.read()
            if form.fields or form.json:
                options = read_options(TrackOptions, query_string, form)
            if len(form.images) != 1:
                raise RequestError("send one video; with curl, use --data-binary @clip.mp4")
            data = form.images[0]
        pipeline = pipeline_for(replica, request, options.values.model)
        labels = pipeline.model.labels
        scene = Scene(labels, options.query(labels), options.values.regions())
        max_pixels = replica.settings.max_pixels
        job = VideoJob(replica.videos, pipeline, data, scene, max_pixels)
        held.callback(job.close)
        # Not a place for each frame that may go ahead: all videos share those.
        held.enter_context(replica.queue.admit(LEAST_AHEAD))
        # Until there is a frame, a fault still gets its status.
        first = await _until_hang_up(job.next_line(), request.receive)
        return _Frames(first, job, held.pop_all(), [*options.warnings, *scene.warnings])


class _Frames(Response):
    """Starlette's StreamingResponse cannot time a stalled client out, or promise to clean up."""

    media_type = NDJSON

    def __init__(self, first: bytes, job: VideoJob, held: ExitStack, warnings: list[str]) -> None:
        self._first, self._job, self._held = first, job, held
        self.status_code = 200
        headers = {"X-Accel-Buffering": "no"}  # or an nginx in front would hold the lines back
        self.init_headers(headers | {"X-Warnings": json.dumps(warnings)} if warnings else headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The reply is left unfinished, which ends it.
        with self._held, suppress(TimeoutError, ClientDisconnect):
            await _until_hang_up(self._stream(send), receive)

    async def _stream(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        line, last = self._first, b""
        while line:
            async with asyncio.timeout(STALLED_SECONDS):
                await send({"type": "http.response.body", "body": line, "more_body": True})
            try:
                line = await self._job.next_line()
            except Exception as error:
                line, last = b"", orjson.dumps({"error": problem_for(error).text}) + b"\n"
        self._held.close()  # first, as the client may send its next video at once
        async with asyncio.timeout(STALLED_SECONDS):
            await send({"type": "http.response.body", "body": last})


async def _until_hang_up(work: Awaitable[T], receive: Receive) -> T:
    """The work's result. If the client hangs up first, the work is cancelled."""
    working, listening = asyncio.ensure_future(work), asyncio.create_task(_hang_up(receive))
    try:
        await asyncio.wait([working, listening], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        listening.cancel()


async def _hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class Frame(BaseModel):
    frame: int = Field(description="Counts from 1.")
    time: float = Field(description="In seconds since the first frame.")
    width: int
    height: int
    detections: list[TrackedDetection]
    events: list[Event]
    counts: dict[str, dict[str, int]] = Field(
        description="The totals so far: `in` and `out` for each line, and `inside` for each zone."
    )
    counts_by_class: dict[str, dict[str, dict[str, int]]] = Field(
        description="The same for each line and zone by label, of those that it has counted."
    )
    truncated: bool = Field(False, description="True if max_detections has left some out.")


class BadEnd(BaseModel):
    error: str


_FRAMES = {
    "description": "One such object on each line",
    "content": {NDJSON: {"schema": schema_of(Frame | BadEnd)}},
    "headers": {
        "X-Warnings": {"description": "Any warnings, as a JSON list.", "schema": {"type": "string"}}
    },
}
_FORM = form_schema("TrackForm", TrackOptions, video=FILE)
_LIMITS = f"Up to {UPLOAD_FRAMES:,} frames of up to {UPLOAD_PIXELS / 1e6:g} megapixels."
_ERRORS = errors(400, 401, 404, 408, 413, 415, 422, 429)
_ERRORS[400]["description"] = "A damaged video or body"
_ERRORS[415]["description"] = "Not a supported video, or a playlist"
_DOCS = {
    "response_class": Response,
    "responses": {200: _FRAMES, **_ERRORS},
    "openapi_extra": KEYED
    | {
        "parameters": query_parameters(TrackOptions),
        "requestBody": {
            "required": True,
            "description": _LIMITS,
            "content": {
                "application/octet-stream": {"schema": FILE},
                "multipart/form-data": {"schema": _FORM},
            },
        },
    },
}

PROTOCOL = Protocol(
    prefix="/track",
    routes=(Route("POST", "/track", track, detects=True, docs=_DOCS),),
    error_reply=error_reply,
)
