"""The cameras' routes: their states and counts, their frames as events, and their pictures."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from ..errors import BadOption
from ..server.cameras.listeners import Listeners
from ..server.replica import Replica
from ..video.cameras.config import CameraConfig
from ..video.cameras.status import Status
from ..video.regions import Line, Mask, Zone
from .cameras_schema import EVENTS_DOCS, LIST_DOCS, PREVIEW_DOCS, PreviewOptions
from .native import error_reply
from .options import DetectionOptions
from .protocol import Protocol, Route
from .replies import json_reply

COUNTS_DEPEND_ON = {*DetectionOptions.model_fields, "fps"} - {"model"}
EVENTS_HEADERS = {
    "Cache-Control": "no-store",
    "X-Accel-Buffering": "no",  # or nginx, as an ingress, would hold the events back
    "Connection": "close",  # which is what ends the stream after a HEAD request
}


async def cameras(replica: Replica, request: Request) -> Response:
    """Each camera's state and counts."""
    return json_reply({"cameras": [_describe(*one) for one in await replica.cameras.all()]})


def _describe(config: CameraConfig, status: Status) -> dict[str, Any]:
    regions, size = config.regions, status.size or config.size
    drawn_on = status.regions_size or size
    scale = (size[0] / drawn_on[0], size[1] / drawn_on[1]) if size and drawn_on else (1, 1)

    def numbers(region: Line | Zone | Mask) -> list[float]:
        return [round(point[axis] * scale[axis], 2) for point in region.points for axis in (0, 1)]

    return {
        "name": config.name,
        "state": status.state,
        "error": status.error,
        "warning": status.warning,
        "fps": round(status.fps, 1),
        "frames": status.frames,
        "dropped": status.dropped,
        "counts": status.counts,
        "counts_by_class": status.counts_by_class,
        "model": config.options.model,
        "options": config.options.model_dump(include=COUNTS_DEPEND_ON, exclude_defaults=True),
        "width": size and size[0],
        "height": size and size[1],
        "lines": {line.name: numbers(line) for line in regions.lines},
        "zones": {zone.name: numbers(zone) for zone in regions.zones},
        "masks": {mask.name: numbers(mask) for mask in regions.masks},
        "privacy_masks": {mask.name: numbers(mask) for mask in regions.privacy_masks},
        "counting": {
            region.name: {"anchor": region.anchor, "classes": list(map(str, region.classes))}
            for region in regions.lines + regions.zones
        },
    }


async def camera_events(replica: Replica, request: Request) -> Response:
    """The camera's frames from now on, as server-sent events. Connect again when they end."""
    name, listeners = request.path_params["name"], replica.cameras.listeners
    replica.cameras.require(name)
    listeners.require_room()
    return _EventStream(listeners, name)


class _EventStream(StreamingResponse):
    def __init__(self, listeners: Listeners, camera: str) -> None:
        self._frames = listeners.listen(camera)
        super().__init__(self._events(), 200, EVENTS_HEADERS, "text/event-stream")

    async def _events(self) -> AsyncIterator[bytes]:
        yield b"retry: 1000\n\n"
        async for frames in self._frames:
            # With no frame, a comment keeps proxies from closing the connection.
            yield b"".join([b"data: %s\n\n" % frame for frame in frames]) or b":\n\n"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._frames):  # even if the client hangs up in the middle of a write
            await super().__call__(scope, receive, send)


async def camera_preview(replica: Replica, request: Request) -> Response:
    """The camera's latest picture, as a JPEG."""
    given = {name: value for name, value in request.query_params.items() if value.strip()}
    try:
        options = PreviewOptions.model_validate(given)
    except ValidationError as error:
        faults = (f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
        raise BadOption("; ".join(faults)) from None
    name = request.path_params["name"]
    preview = await replica.cameras.preview(name, options.boxes, options.width)
    headers = {"Cache-Control": "no-store", "X-Frame": str(preview.frame)}
    headers["X-Time"] = f"{preview.time:.3f}"
    return Response(preview.jpeg, headers=headers, media_type="image/jpeg")


PROTOCOL = Protocol(
    prefix="/cameras",
    routes=(
        Route("GET", "/cameras", cameras, docs=LIST_DOCS),
        Route("GET", "/cameras/{name}/events", camera_events, docs=EVENTS_DOCS),
        Route("GET", "/cameras/{name}/preview", camera_preview, docs=PREVIEW_DOCS),
    ),
    error_reply=error_reply,
)
