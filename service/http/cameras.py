"""The cameras' routes: their states, counts and settings, their frames and pictures."""

from typing import Any

import orjson
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import Response

from ..errors import BadOption, RequestError
from ..server.hub.messages import CameraChange
from ..server.replica import Replica
from ..video.cameras.config import CameraConfig
from ..video.cameras.file import MAX_BYTES
from ..video.cameras.status import Status
from ..video.cameras.written import written, written_size
from ..video.regions import Line, Mask, Zone
from .cameras_schema import (
    DELETE_DOCS,
    EVENTS_DOCS,
    LIST_DOCS,
    PREVIEW_DOCS,
    PUT_DOCS,
    PreviewOptions,
)
from .event_stream import EventStream
from .json_body import read_json
from .keys import admin_access
from .native import error_reply
from .options import DetectionOptions
from .protocol import Protocol, Route
from .replies import json_reply

COUNTS_DEPEND_ON = {*DetectionOptions.model_fields, "fps"} - {"model"}
UNSAVED = "the store has yet to take this change, so it waits on the server's own machine"


async def cameras(replica: Replica, request: Request) -> Response:
    """Each camera's state and counts."""
    admin = admin_access(replica.settings, request)
    listed = [_describe(*one, admin == "granted") for one in await replica.cameras.all()]
    store = await replica.member.ask("store_state")
    return json_reply(
        {
            "cameras": listed,
            "store": store,
            "admin": admin,
            "file_error": replica.cameras.file_error,
        }
    )


async def put_camera(replica: Replica, request: Request) -> Response:
    """Add a camera, or replace its settings. Without `url`, it keeps its address."""
    body = await read_json(request, MAX_BYTES)
    if not isinstance(body, dict | str):
        raise RequestError('the body should be a camera\'s settings, such as {"url": "rtsp://..."}')
    changed = await replica.cameras.put(request.path_params["name"], body)
    camera = changed.camera and _describe(*changed.camera, is_admin=True)
    return json_reply(camera, 201 if changed.is_new else 200, _warnings(changed))


async def delete_camera(replica: Replica, request: Request) -> Response:
    """Remove a camera. Its history stays."""
    changed = await replica.cameras.delete(request.path_params["name"])
    return Response(status_code=204, headers=_warnings(changed))


def _warnings(changed: CameraChange) -> dict[str, str]:
    return {} if changed.is_saved else {"X-Warnings": orjson.dumps([UNSAVED]).decode()}


def _describe(config: CameraConfig, status: Status, is_admin: bool) -> dict[str, Any]:
    """Only an admin gets the address: with it, a viewer might see past the privacy masks."""
    regions, size = config.regions, status.size or config.size
    drawn_on = status.regions_size or size
    scale = (size[0] / drawn_on[0], size[1] / drawn_on[1]) if size and drawn_on else (1, 1)

    settings = written(config)
    if drawn_on and regions.every:
        settings.setdefault("size", written_size(drawn_on))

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
        "settings": settings,
        "address": config.address if is_admin else None,  # the hub has redacted it
    }


async def camera_events(replica: Replica, request: Request) -> Response:
    """The camera's frames from now on, as server-sent events. Connect again when they end."""
    name, listeners = request.path_params["name"], replica.cameras.listeners
    replica.cameras.require(name)
    replica.cameras.require_room()
    return EventStream(listeners.listen(name), _as_events)


def _as_events(frames: list[bytes]) -> bytes:
    return b"".join([b"data: %s\n\n" % frame for frame in frames])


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
        Route("PUT", "/cameras/{name}", put_camera, docs=PUT_DOCS, is_for_admins=True),
        Route("DELETE", "/cameras/{name}", delete_camera, docs=DELETE_DOCS, is_for_admins=True),
        Route("GET", "/cameras/{name}/events", camera_events, docs=EVENTS_DOCS),
        Route("GET", "/cameras/{name}/preview", camera_preview, docs=PREVIEW_DOCS),
    ),
    error_reply=error_reply,
)
