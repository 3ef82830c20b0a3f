"""The cameras' routes, as the OpenAPI document describes them."""

from typing import Any

from pydantic import BaseModel, Field
from starlette.responses import Response

from ..store.records import StoreState
from ..video.cameras.status import State
from ..video.regions import Anchor
from .keys import AdminAccess
from .schema import FILE, KEYED, errors

POINTS = "By name: x1, y1, x2, y2 and so on, in pixels of a picture of this width and height."
NAME = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}


class Counting(BaseModel):
    anchor: Anchor = Field(description="The point of a box that counts.")
    classes: list[str] = Field(description="Labels or class numbers. Empty for all.")


class Camera(BaseModel):
    name: str
    state: State
    error: str | None = Field(description="Why it is not live.")
    warning: str | None = Field(description="That it gets too few frames to count well, and why.")
    fps: float = Field(description="Frames counted on in a second, lately.")
    frames: int = Field(description="Frames counted on, with those in which nothing had changed.")
    dropped: int = Field(description="Frames that were lost, but for those that `fps` leaves out.")
    counts: dict[str, dict[str, int]] = Field(description="Totals, by line and zone.")
    counts_by_class: dict[str, dict[str, dict[str, int]]] = Field(
        description="The same, by line or zone and then by label."
    )
    model: str
    options: dict[str, Any] = Field(description="Its `fps` and options of detection, where set.")
    width: int | None = Field(description="Of the latest frame.")
    height: int | None
    lines: dict[str, list[float]] = Field(description=POINTS)
    zones: dict[str, list[float]] = Field(description=POINTS)
    masks: dict[str, list[float]] = Field(description=POINTS)
    privacy_masks: dict[str, list[float]] = Field(description=POINTS)
    counting: dict[str, Counting] = Field(description="The settings of each line and zone.")
    settings: dict[str, Any] = Field(description="As PUT takes them, without `url`.")
    address: str | None = Field(description="For the admin key only, with *** for each secret.")


class CameraList(BaseModel):
    cameras: list[Camera]
    store: StoreState = Field(description="Events wait while it is full or away.")
    admin: AdminAccess = Field(description="Whether this request's key may change cameras.")
    file_error: str | None = Field(description="With --watch, why the cameras file is refused.")


class PreviewOptions(BaseModel):
    boxes: bool = Field(True, description="Draw the boxes, trails, lines, zones and counts.")
    width: int | None = Field(None, ge=1, description="Scale a wider picture down to this.")


def _one_camera(
    reply: dict[str, Any], statuses: list[int], query: list[dict[str, Any]], success: int = 200
) -> dict[str, Any]:
    failures = errors(404, *statuses)
    failures[404]["description"] = "No such camera"
    return {
        "response_class": Response,
        "status_code": success,
        "responses": {success: reply, **failures},
        "openapi_extra": KEYED | {"parameters": [NAME, *query]},
    }


def _preview_option(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    description = PreviewOptions.model_fields[name].description
    return {"name": name, "in": "query", "description": description, "schema": schema}


LIST_DOCS = {"response_model": CameraList, "responses": errors(401), "openapi_extra": KEYED}
_SETTINGS = {
    "schema": {
        "title": "CameraBody",
        "description": "Those of a camera in the cameras file. Any left out get their defaults.",
        "type": "object",
        "additionalProperties": True,
    },
    "example": {"url": "rtsp://192.168.1.20/stream1", "lines": {"entrance": [960, 0, 960, 1080]}},
}
PUT_DOCS = {
    "response_model": Camera,
    "responses": {
        201: {"model": Camera, "description": "The camera is new"},
        **errors(400, 401, 403, 408, 413, 422),
    },
    "openapi_extra": KEYED
    | {
        "parameters": [NAME],
        "requestBody": {"required": True, "content": {"application/json": _SETTINGS}},
    },
}
DELETE_DOCS = _one_camera({"description": "It is removed"}, [401, 403], query=[], success=204)
EVENTS_DOCS = _one_camera(
    {
        "description": "Each event's data is one `Frame` as JSON, whose `time` is Unix time",
        "content": {"text/event-stream": {"schema": {"type": "string"}}},
    },
    statuses=[401, 429],
    query=[],
)
PREVIEW_DOCS = _one_camera(
    {
        "description": "The picture. Until the camera has one, the reply is 503",
        "content": {"image/jpeg": {"schema": FILE}},
        "headers": {
            "X-Frame": {"description": "Its number.", "schema": {"type": "integer"}},
            "X-Time": {"description": "Its Unix time.", "schema": {"type": "number"}},
        },
    },
    statuses=[401, 422],
    query=[
        _preview_option("boxes", {"type": "boolean", "default": True}),
        _preview_option("width", {"type": "integer", "minimum": 1}),
    ],
)
