"""The native protocol's bodies and replies, as the OpenAPI document describes them.

The handlers read and write these by hand, which FastAPI would do much more slowly. The tests see
to it that the two agree.
"""

import json
from copy import deepcopy
from typing import Any, Literal

from pydantic import BaseModel, Field, TypeAdapter
from starlette.responses import Response

from yoloserve.engines.fallbacks import Fallback

from ..results import Detection
from .options import DetectionOptions, DetectOptions

WARNINGS = "Options that were ignored, and limits that were met. Absent if there are none."


class Detected(BaseModel):
    name: str
    width: int
    height: int
    detections: list[Detection]
    truncated: bool = Field(False, description="True if max_detections has left some out.")


class Failed(BaseModel):
    name: str
    error: str


class Reply(BaseModel):
    model: str
    images: list[Detected | Failed]
    warnings: list[str] = Field([], description=WARNINGS)


class ServedModel(BaseModel):
    name: str
    labels: list[str]
    width: int = Field(description="Of the network's input.")
    height: int
    channels: int
    letterbox: bool
    family: str = Field(description="What its file was recognised as.")
    backend: Literal["fused", "tensorrt", "cpu"]
    precision: Literal["int8", "fp16", "fp32"]
    preprocess: Literal["gpu", "opencv"]
    plugins: list[str]
    batch_sizes: list[int]
    fallbacks: list[Fallback] = Field(description="Work that took a slower way than it should.")
    sha256: str = Field("", description="Tells one version of the model's files from another.")
    error: str | None = Field(None, description="Why its present files are not the ones served.")


class ModelList(BaseModel):
    default: str
    models: list[ServedModel]
    notice: str | None = Field(description="Says so if the default model is a stand-in.")
    errors: dict[str, str] = Field({}, description="By name, why a model's files are not served.")


class Health(BaseModel):
    status: Literal["alive", "ready"]


class Problem(BaseModel):
    detail: str
    # The proxy has one body for the clients of both protocols.
    success: bool = Field(False, description="Only in the proxy's own replies.")
    error: str = Field("", description="Only in the proxy's own replies; the same as detail.")


MEANINGS = {
    400: "A damaged image or body",
    401: "The key is missing or wrong",
    403: "It needs the admin key, or the server has none",
    404: "No such model",
    408: "The upload took too long",
    413: "Over a limit",
    415: "Not a supported image",
    422: "A bad option",
    429: "Busy; see Retry-After",
    500: "A fault of the server",
    503: "No replica is up, or its engine has failed; see Retry-After",
}
SCHEMAS = "#/components/schemas/"
FILE = {"type": "string", "format": "binary"}
KEYED: dict[str, Any] = {"security": [{}, {"key": []}]}


def errors(*statuses: int, body: type[BaseModel] = Problem) -> dict[int | str, dict[str, Any]]:
    """The `responses` for those statuses, and for the two that any route can give.

    FastAPI gives these the media type of the route's `response_class`. So a route whose own reply
    is not JSON names the plain `Response` there, and lists that reply's `content` itself.
    """
    return {
        status: {"model": body, "description": MEANINGS[status]} for status in (*statuses, 500, 503)
    }


def schema_of(kind: Any) -> dict[str, Any]:
    """For a reply's `content`. `complete` moves the types that it refers to into the document."""
    return TypeAdapter(kind).json_schema(ref_template=f"{SCHEMAS}{{model}}")


def complete(document: dict[str, Any]) -> None:
    """Add to FastAPI's document what generators of clients need."""
    components = document["components"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for operations in document["paths"].values():
        for operation in operations.values():
            for body in operation.get("requestBody", {}).get("content", {}).values():
                _name_body(body, components["schemas"])
            if reply := operation["responses"].get("200"):
                _complete_reply(reply["content"], components["schemas"])


def with_each_option_once(document: dict[str, Any]) -> dict[str, Any]:
    """For /docs, whose forms would repeat the query's options, and be overruled by them."""
    document = deepcopy(document)
    for operations in document["paths"].values():
        for operation in operations.values():
            bodies = operation.get("requestBody", {}).get("content", {})
            if form := bodies.get("multipart/form-data"):
                title = form["schema"]["$ref"].removeprefix(SCHEMAS)
                for option in operation.get("parameters", []):
                    document["components"]["schemas"][title]["properties"].pop(option["name"], None)
    return document


def _name_body(body: dict[str, Any], schemas: dict[str, Any]) -> None:
    """A generator names a body's class by its title only if the document lists it by that."""
    if title := body["schema"].get("title"):
        schemas[title] = body["schema"]
        body["schema"] = {"$ref": f"{SCHEMAS}{title}"}


def _complete_reply(content: dict[str, Any], schemas: dict[str, Any]) -> None:
    for reply in content.values():
        for name, schema in reply["schema"].pop("$defs", {}).items():
            schemas.setdefault(name, schema)
    # A generator drops a reply that is neither JSON, text nor plain bytes, such as a JPEG.
    if not any(kind.startswith(("application/json", "text/")) for kind in content):
        content["application/octet-stream"] = {"schema": FILE}


def query_parameters(kind: type[DetectionOptions]) -> list[dict[str, Any]]:
    """Defaults are given in words. Generated clients and /docs would send a `default` unasked, and
    it would overrule the value in the body."""
    parameters = []
    for name, schema in _as_texts(kind).items():
        text = schema.pop("description")
        if (default := schema.pop("default", [])) != []:
            text += f" Default: {json.dumps(default)}"
        parameters.append({"name": name, "in": "query", "description": text, "schema": schema})
    return parameters


def _properties(kind: type[DetectionOptions]) -> dict[str, dict[str, Any]]:
    options = kind.model_json_schema()["properties"]
    for schema in options.values():
        del schema["title"]  # a generator names its classes by these, and each is used thrice
    return options


def _as_texts(kind: type[DetectionOptions]) -> dict[str, dict[str, Any]]:
    """Each option with the first of its types, as a query and a form have no others."""
    options = _properties(kind)
    for schema in options.values():
        schema |= schema.pop("anyOf", [{}])[0]
        if schema.get("default") in (None, ""):
            schema.pop("default", None)
    return options


def form_schema(title: str, kind: type[DetectionOptions], **files: Any) -> dict[str, Any]:
    fields = _as_texts(kind)
    for schema in fields.values():
        if "default" not in schema:
            schema["examples"] = [""]  # or /docs makes a value up, and sends `model=string`
    return {"title": title, "type": "object", "properties": files | fields}


def _detect_bodies() -> dict[str, Any]:
    base64 = {"type": "string", "description": "An image's file in base64, or as a data: URL."}
    in_json = {"image": base64, "images": {"type": "array", "items": base64}}
    in_json |= _properties(DetectOptions)
    form = form_schema("DetectForm", DetectOptions, image={"type": "array", "items": FILE})
    return {
        "multipart/form-data": {"schema": form},
        "application/json": {
            "schema": {"title": "DetectJson", "type": "object", "properties": in_json},
            "example": {"image": "data:image/jpeg;base64,/9j/4AAQ...", "confidence": 0.5},
        },
        "application/octet-stream": {"schema": FILE},
    }


def _header(description: str) -> dict[str, Any]:
    return {"description": description, "schema": {"type": "string"}}


_DETECTED = {
    "model": Reply,
    "description": "The detections, or with format=jpeg the picture with its boxes",
    "content": {"application/json": {}, "image/jpeg": {"schema": FILE}},
    "headers": {
        "Server-Timing": _header("The first image's time in each stage."),
        "X-Warnings": _header("With format=jpeg: any warnings, as a JSON list."),
    },
}
DETECT_DOCS = {
    "responses": {200: _DETECTED, **errors(400, 401, 404, 408, 413, 415, 422, 429)},
    "openapi_extra": KEYED
    | {
        "parameters": query_parameters(DetectOptions),
        "requestBody": {"required": True, "content": _detect_bodies()},
    },
}
MODELS_DOCS = {"response_model": ModelList, "responses": errors(401), "openapi_extra": KEYED}
HEALTH_DOCS = {"response_model": Health, "responses": errors()}
_SERIES = {
    "description": "In Prometheus's text format",
    "content": {"text/plain": {"schema": {"type": "string"}}},
}
METRICS_DOCS = {"response_class": Response, "responses": {200: _SERIES, **errors()}}
