"""The cameras' routes, as the OpenAPI document describes them."""

from typing import Any

from pydantic import BaseModel, Field
from starlette.responses import Response

from ..video.cameras.status import State
from ..video.regions import Anchor
from .schema import FILE, KEYED, errors

POINTS = "By name: x1, y1, x2, y2 and so on, in pixels of a picture of this width and height."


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


class CameraList(BaseModel):
    cameras: list[Camera]


class PreviewOptions(BaseModel):
    boxes: bool = Field(True, description="Draw the boxes, trails, lines, zones and counts.")
    width: int | None = Field(None, ge=1, description="Scale a wider picture down to this.")


def _one_camera(
    reply: dict[str, Any], statuses: list[int], query: list[dict[str, Any]]
) -> dict[str, Any]:
    failures = errors(404, *statuses)
    failures[404]["description"] = "No such camera"
    name = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}
    return {
        "response_class": Response,
        "responses": {200: reply, **failures},
        "openapi_extra": KEYED | {"parameters": [name, *query]},
    }


def _preview_option(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    description = PreviewOptions.model_fields[name].description
    return {"name": name, "in": "query", "description": description, "schema": schema}


LIST_DOCS = {"response_model": CameraList, "responses": errors(401), "openapi_extra": KEYED}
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
