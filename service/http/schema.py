"""The query and the replies, as the OpenAPI document describes them."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from ..query import CONFIDENCE, IOU, MAX_DETECTIONS, MAX_OVERLAP, MIN_TILE, OVERLAP
from ..results import Detection

MOST_DETECTIONS = 10_000  # for each image: the time for NMS grows with their number


class DetectQuery(BaseModel):
    confidence: float = Field(CONFIDENCE, ge=0, le=1, description="Keep scores above this.")
    iou: float = Field(
        IOU, ge=0, le=1, description="Drop a box that overlaps a better one by more."
    )
    classes: str = Field("", description="Labels or class numbers, with commas between.")
    max_detections: int = Field(MAX_DETECTIONS, ge=1, description="For each image.")
    model: str = Field("", description="A name from /models. The default is the first.")
    tile: int | None = Field(None, ge=MIN_TILE, description="Also detect in tiles of this side.")
    overlap: float = Field(OVERLAP, ge=0, le=MAX_OVERLAP, description="Between tiles, as a share.")
    format: Literal["json", "jpeg"] = Field("json", description="jpeg draws one image's boxes.")


class Detected(BaseModel):
    name: str
    width: int
    height: int
    detections: list[Detection]


class Failed(BaseModel):
    name: str
    error: str


class Reply(BaseModel):
    model: str
    images: list[Detected | Failed]


class Problem(BaseModel):
    detail: str


FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"image": {"type": "array", "items": FILE}}}
KEYED: dict[str, Any] = {"security": [{}, {"key": []}]}

# The route reads its own query and body, which FastAPI's injection would do much more slowly.
_REQUEST = KEYED | {
    "parameters": [
        {"name": name, "in": "query", "description": schema.pop("description"), "schema": schema}
        for name, schema in DetectQuery.model_json_schema()["properties"].items()
    ],
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": _FORM},
            "application/octet-stream": {"schema": FILE},
        },
    },
}
_REPLIES: dict[int | str, dict[str, Any]] = {
    200: {"model": Reply, "content": {"image/jpeg": {}}},
    **{
        status: {"model": Problem, "description": meaning}
        for status, meaning in {
            400: "A damaged image or body",
            401: "The key is missing or wrong",
            404: "No such model",
            408: "The upload took too long",
            413: "Over a limit",
            415: "Not a supported image",
            422: "A bad option",
            429: "Busy; see Retry-After",
            503: "The engine has failed; see Retry-After",
        }.items()
    },
}
DETECT_DOCS = {"responses": _REPLIES, "openapi_extra": _REQUEST}
