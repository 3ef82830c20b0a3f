"""The protocol of DeepStack and CodeProject.AI, for Frigate, Home Assistant and Blue Iris."""

import math
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from ..errors import RequestError
from ..evaluation.datasets import COCO_SPELLINGS
from ..pipeline.pipeline import Pipeline
from ..query import Query
from ..results import Detections, ImageResult
from ..server.replica import Replica
from .keys import has_key, is_key
from .protocol import Protocol, Route
from .replies import Problem, json_reply
from .schema import FILE, KEYED
from .uploads import Upload

MIN_CONFIDENCE = 0.4


async def detection(replica: Replica, request: Request) -> Response:
    """Detect with the default model."""
    return await _predict(replica, request, model_name=None)


async def custom(replica: Replica, request: Request) -> Response:
    """Detect with a model by name."""
    return await _predict(replica, request, request.path_params["name"])


async def _predict(replica: Replica, request: Request, model_name: str | None) -> Response:
    started = time.perf_counter()
    with _upload(replica, request) as upload:
        form = await upload.read()
        confidence = form.fields.get("min_confidence", _in_query(request, "min_confidence"))
        query = _parse_query(confidence, replica.settings.deepstack_max_detections)
        pipeline = replica.models.pipeline(model_name)
        if not form.images:
            raise RequestError("the form holds no image")
        with replica.queue.admit(1):
            (result,) = await replica.detect(pipeline, form.images[:1], query)
    assert isinstance(result, ImageResult)  # the error of an only image is raised
    predictions = _predictions(result.detections, _labels(pipeline))
    milliseconds = round(1e3 * (time.perf_counter() - started))
    return json_reply(
        {
            "success": True,
            "predictions": predictions,
            "count": len(predictions),
            "duration": milliseconds,
            "processMs": milliseconds,
        }
    )


def _upload(replica: Replica, request: Request) -> Upload:
    """The key may be in the header, in the query, or in a field that follows the image."""
    settings = replica.settings
    if has_key(settings, request) or is_key(settings, _in_query(request, "api_key").encode()):
        return Upload(replica, request)
    return Upload(replica, request, key_field="api_key")


def _in_query(request: Request, name: str) -> str:
    return request.query_params.get(name, "") if request.scope["query_string"] else ""


def _parse_query(min_confidence: str, max_detections: int) -> Query:
    try:
        confidence = float(min_confidence.strip() or MIN_CONFIDENCE)
    except ValueError:
        confidence = math.nan
    if not 0 <= confidence <= 1:
        raise RequestError(
            f"min_confidence is {min_confidence[:40]!r}; it must be a number from 0 to 1"
        )
    return Query(confidence=confidence, max_detections=max_detections)


@lru_cache(64)
def _labels(pipeline: Pipeline) -> list[str]:
    """Frigate stops reading at a label that it does not know, and it knows COCO's spellings."""
    return [COCO_SPELLINGS.get(label, label) for label in pipeline.model.labels]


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
    with _upload(replica, request) as upload:
        await upload.read()
    return json_reply({"success": True, "models": list(replica.models.pipelines)})


async def ping(replica: Replica, request: Request) -> Response:
    """The server is alive."""
    return json_reply({"success": True})


def error_reply(problem: Problem) -> Response:
    status = 400 if problem.status == 415 else problem.status  # as DeepStack answers a bad image
    return json_reply({"success": False, "error": problem.text}, status, problem.headers)


def _docs(**openapi: Any) -> dict[str, Any]:
    return {"tags": ["DeepStack and CodeProject.AI"], "openapi_extra": openapi}


_FIELDS = {
    "image": FILE,
    "min_confidence": {"type": "number", "minimum": 0, "maximum": 1, "default": MIN_CONFIDENCE},
    "api_key": {"type": "string"},
}
_FORM = {"content": {"multipart/form-data": {"schema": {"type": "object", "properties": _FIELDS}}}}
_NAME = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}
_DETECTION_DOCS = _docs(requestBody=_FORM, **KEYED)
_CUSTOM_DOCS = _docs(requestBody=_FORM, parameters=[_NAME], **KEYED)

PROTOCOL = Protocol(
    prefix="/v1",
    routes=(
        Route("POST", "/v1/vision/detection", detection, detects=True, docs=_DETECTION_DOCS),
        Route("POST", "/v1/vision/custom/list", list_models, docs=_docs(**KEYED)),
        Route("POST", "/v1/vision/custom/{name}", custom, detects=True, docs=_CUSTOM_DOCS),
        Route("GET", "/v1/status/ping", ping, docs=_docs()),
        Route("GET", "/v1/server/status/ping", ping, docs=_docs()),
    ),
    error_reply=error_reply,
)
