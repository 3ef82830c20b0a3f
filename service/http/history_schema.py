"""The history's routes, as the OpenAPI document describes them."""

from typing import Any, Literal

from pydantic import BaseModel, Field
from starlette.responses import Response

from ..store.records import Kind
from .history_options import CountsOptions, EventsOptions, StreamOptions
from .schema import FILE, KEYED, errors, schema_of


class StoredEvent(BaseModel):
    id: int = Field(description="It only grows.")
    time: float = Field(description="Unix time. Of `down`, that of the last frame.")
    camera: str
    kind: Kind
    name: str = Field("", description="The line's, the zone's, or an alert's rule's.")
    direction: Literal["in", "out"] | None = None
    track_id: int | None = None
    label: str | None = None
    seconds: float | None = Field(
        None, description="Of `exit` or an alert, the time inside or down."
    )
    error: str | None = Field(None, description="Of `down` or its alert, the cause.")
    rule: dict[str, Any] = Field({}, description="An alert's, as it was written.")
    inside: int | None = Field(None, description="Of an alert, how many were in its zone.")
    picture: str | None = Field(None, description="The path of an alert's picture.")


class StoredEvents(BaseModel):
    events: list[StoredEvent]


class Period(BaseModel):
    start: str = Field(description="ISO 8601, with the offset that `tz` had then.")
    end: str
    watched: float = Field(description="The seconds for which the camera was live.")
    counts: dict[str, dict[str, float | None]] = Field(
        description="A line has in and out. A zone has entries, mean_inside, peak_inside, and the "
        "mean_seconds and longest_seconds of the stays that ended."
    )
    counts_by_class: dict[str, dict[str, dict[str, float | None]]]


class Periods(BaseModel):
    periods: list[Period]


def _docs(
    reply: str,
    content: dict[str, dict[str, Any]],
    options: type[BaseModel] | None = None,
    in_path: dict[str, str] | None = None,
    statuses: tuple[int, ...] = (422,),
) -> dict[str, Any]:
    parameters: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": kind}}
        for name, kind in (in_path or {}).items()
    ]
    for name, field in options.model_json_schema()["properties"].items() if options else ():
        about = {"name": name, "in": "query", "description": field.pop("description")}
        parameters.append(about | {"schema": field.get("anyOf", [field])[0]})  # without its null
    failures = errors(401, 404, *statuses)
    failures[404]["description"] = "No such camera" if options else "No such picture"
    failures[503]["description"] = "The store is away, or no replica is up; see Retry-After"
    success = {
        "description": reply,
        "content": {kind: {"schema": schema} for kind, schema in content.items()},
    }
    return {
        "response_class": Response,
        "responses": {200: success, **failures},
        "openapi_extra": KEYED | {"parameters": parameters},
    }


EVENTS_DOCS = _docs("The events", {"application/json": schema_of(StoredEvents)}, EventsOptions)
STREAM_DOCS = _docs(
    "Each event's data is one `StoredEvent`. With no `after` or `from`, it starts from now",
    {"text/event-stream": {"type": "string"}},
    StreamOptions,
    statuses=(422, 429),
)
PICTURE_DOCS = _docs("The picture", {"image/jpeg": FILE}, in_path={"id": "integer"}, statuses=())
COUNTS_DOCS = _docs(
    "The whole periods that cover the range",
    {"application/json": schema_of(Periods), "text/csv": {"type": "string"}},
    CountsOptions,
    {"name": "string"},
)
