"""The protocol of DeepStack and CodeProject.AI, for Frigate, Home Assistant and Blue Iris."""

import math
import time
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from ..errors import RequestError
from ..evaluation.datasets import COCO_SPELLINGS
from ..query import Query
from ..results import Detections, ImageResult
from ..server.replica import Replica
from .forms import Form
from .numbers import plain_decimal
from .options import warn_of_unknown
from .protocol import Protocol, Route, pipeline_for
from .replies import Problem, json_reply
from .schema import FILE, KEYED, WARNINGS, errors
from .uploads import Upload

MIN_CONFIDENCE = 0.4
OPTIONS = ("min_confidence", "api_key")


async def detection(replica: Replica, request: Request) -> Response:
    """Detect with the default model."""
    return await _predict(replica, request, model_name=None)


async def custom(replica: Replica, request: Request) -> Response:
    """Detect with a model by name."""
    return await _predict(replica, request, request.path_params["name"])


async def _predict(replica: Replica, request: Request, model_name: str | None) -> Response:
    started = time.perf_counter()
    with Upload(replica, request) as upload:
        form = await upload.read()
        query = _query(_min_confidence(request, form), replica.settings.deepstack_max_detections)
        warnings = _warnings(request, form)
        pipeline = pipeline_for(replica, request, model_name)
        if not form.images:
            raise RequestError("the form holds no image")
        if len(form.images) > 1:
            warnings.append("this route reads only the first image; /detect takes several")
        with replica.queue.admit(1):
            (result,) = await replica.detect(pipeline, form.images[:1], query)
    assert isinstance(result, ImageResult)  # the error of an only image is raised
    predictions = _predictions(result.detections, _labels(pipeline.model.labels))
    milliseconds = round(1e3 * (time.perf_counter() - started))
    reply = {
        "success": True,
        "predictions": predictions,
        "count": len(predictions),
        "duration": milliseconds,
        "processMs": milliseconds,
    }
    if result.truncated:
        warnings.append(f"--deepstack-max-detections {query.max_detections} has left some out")
    return json_reply(reply | {"warnings": warnings} if warnings else reply)


def _in_query(request: Request, name: str) -> str:
    return request.query_params.get(name, "") if request.scope["query_string"] else ""


def _warnings(request: Request, form: Form) -> list[str]:
    in_query = request.query_params if request.scope["query_string"] else ()
    given = [*in_query, *form.fields, *form.json]
    return [] if set(given).issubset(OPTIONS) else warn_of_unknown(given, OPTIONS)


def _min_confidence(request: Request, form: Form) -> float:
    """Here the body wins over the query, unlike on /detect, as released clients expect."""
    in_json = form.member("min_confidence") if form.json else None
    text = form.last("min_confidence") or ("" if in_json is None else str(in_json))
    text = (text or _in_query(request, "min_confidence")).strip()
    try:
        confidence = float(plain_decimal(text)) if text else MIN_CONFIDENCE
    except ValueError:
        confidence = math.nan
    if not 0 <= confidence <= 1:
        raise RequestError(f"min_confidence is {text[:40]!r}; it must be a number from 0 to 1")
    return confidence


@lru_cache(64)
def _query(confidence: float, max_detections: int) -> Query:
    return Query(confidence=confidence, max_detections=max_detections)


@lru_cache(64)
def _labels(labels: tuple[str, ...]) -> list[str]:
    """Frigate stops reading at a label that it does not know, and it knows COCO's spellings."""
    return [COCO_SPELLINGS.get(label, label) for label in labels]


def _predictions(detections: Detections, labels: Sequence[str]) -> list[dict[str, Any]]:
    class_ids = detections.class_ids.tolist()
    scores = detections.scores.astype(float).round(4).tolist()
    boxes = detections.boxes.round().astype(int).tolist()
    return [
        {
            "label": labels[class_id],
            "confidence": score,
            "x_min": x1,
            "y_min": y1,
            "x_max": x2,
            "y_max": y2,
        }
        for class_id, score, (x1, y1, x2, y2) in zip(class_ids, scores, boxes, strict=True)
    ]


async def list_models(replica: Replica, request: Request) -> Response:
    """The names of the models."""
    with Upload(replica, request) as upload:
        await upload.read()
    return json_reply({"success": True, "models": list(replica.models.pipelines)})


async def ping(replica: Replica, request: Request) -> Response:
    """The server is alive."""
    return json_reply({"success": True})


def error_reply(problem: Problem) -> Response:
    status = 400 if problem.status == 415 else problem.status  # as DeepStack answers a bad image
    return json_reply({"success": False, "error": problem.text}, status, problem.headers)


# The rest describes the routes in the OpenAPI document.


class Success(BaseModel):
    success: bool


class Prediction(BaseModel):
    label: str
    confidence: float
    x_min: int
    y_min: int
    x_max: int
    y_max: int


class Predictions(Success):
    predictions: list[Prediction]
    count: int
    duration: int = Field(description="In milliseconds.")
    process_ms: int = Field(alias="processMs", description="The same as duration.")
    warnings: list[str] = Field([], description=WARNINGS)


class ModelNames(Success):
    models: list[str]


class Failure(Success):
    error: str
    detail: str = Field("", description="Only in the proxy's own replies; the same as error.")


def _docs(reply: type[Success], *statuses: int, **openapi: Any) -> dict[str, Any]:
    return {
        "tags": ["DeepStack and CodeProject.AI"],
        "response_model": reply,
        "responses": errors(*statuses, body=Failure),
        "openapi_extra": openapi,
    }


def _form(title: str, **fields: Any) -> dict[str, Any]:
    fields["api_key"] = {"type": "string", "examples": [""]}
    schema = {"title": title, "type": "object", "properties": fields}
    return {"content": {"multipart/form-data": {"schema": schema}}}


_FIELDS = {
    "image": FILE,
    "min_confidence": {"type": "number", "minimum": 0, "maximum": 1, "default": MIN_CONFIDENCE},
}
_FORM = _form("DeepStackForm", **_FIELDS)
_ERRORS = (400, 401, 408, 413, 429)
_NAME = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}
_DETECTION_DOCS = _docs(Predictions, *_ERRORS, requestBody=_FORM, **KEYED)
_CUSTOM_DOCS = _docs(Predictions, 404, *_ERRORS, requestBody=_FORM, parameters=[_NAME], **KEYED)
_LIST_DOCS = _docs(ModelNames, *_ERRORS, requestBody=_form("DeepStackListForm"), **KEYED)

_post = partial(Route, "POST", key_field="api_key")

PROTOCOL = Protocol(
    prefix="/v1",
    routes=(
        _post("/v1/vision/detection", detection, detects=True, docs=_DETECTION_DOCS),
        _post("/v1/vision/custom/list", list_models, docs=_LIST_DOCS),
        _post("/v1/vision/custom/{name}", custom, detects=True, docs=_CUSTOM_DOCS),
        Route("GET", "/v1/status/ping", ping, docs=_docs(Success), is_public=True),
        Route("GET", "/v1/server/status/ping", ping, docs=_docs(Success), is_public=True),
    ),
    error_reply=error_reply,
)
