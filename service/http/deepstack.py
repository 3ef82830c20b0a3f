"""The wire contract of DeepStack and CodeProject.AI, for Frigate, Home Assistant and Blue Iris."""

import math
import time

from fastapi import APIRouter, FastAPI, Request, Response
from starlette.datastructures import QueryParams

from ..errors import RequestError
from ..evaluation.datasets import COCO_SPELLINGS
from ..query import Query
from ..results import ImageResult
from ..server.replica import Replica
from .replies import json_reply
from .schema import KEYED
from .uploads import Upload, check_key

PREFIX = "/v1"
MIN_CONFIDENCE = 0.4
_FIELDS = {
    "image": {"type": "string", "format": "binary"},
    "min_confidence": {"type": "number", "minimum": 0, "maximum": 1, "default": MIN_CONFIDENCE},
    "api_key": {"type": "string"},
}
_FORM = {"multipart/form-data": {"schema": {"type": "object", "properties": _FIELDS}}}
DESCRIBED = KEYED | {"requestBody": {"content": _FORM}}


def add_deepstack(app: FastAPI, replica: Replica) -> None:
    router = APIRouter(prefix=PREFIX, tags=["DeepStack and CodeProject.AI"])

    async def read(upload: Upload) -> dict[str, str]:
        await upload.read()
        request = upload.request
        fields = {**request.query_params, **upload.fields}
        if "urlencoded" in request.headers.get("content-type", "") and len(upload.images[0]) < 4096:
            fields.update(QueryParams(upload.images[0]))
        check_key(replica, request, fields.get("api_key", ""))
        return fields

    async def predict(request: Request, model: str | None) -> Response:
        started = time.perf_counter()
        with Upload(replica, request) as upload:
            confidence = _confidence((await read(upload)).get("min_confidence", ""))
            pipeline = replica.pipeline(model)
            if not upload.images:
                raise RequestError("the form holds no image")
            query = Query(confidence, max_detections=replica.settings.deepstack_max_detections)
            with replica.admitted(1):
                (found,) = await replica.detect(pipeline, upload.images[:1], query)
        assert isinstance(found, ImageResult)
        # Frigate stops reading at a label that it does not know, and it knows COCO's spellings.
        labels = [COCO_SPELLINGS.get(label, label) for label in pipeline.model.labels]
        predictions = [
            {
                "label": labels[class_id],
                "confidence": round(score, 4),
                **dict(zip(("x_min", "y_min", "x_max", "y_max"), map(round, corners), strict=True)),
            }
            for class_id, score, corners in found.detections.to_list()
        ]
        took = round(1e3 * (time.perf_counter() - started))
        extras = {"count": len(predictions), "duration": took, "processMs": took}
        return json_reply({"success": True, "predictions": predictions, **extras})

    @router.post("/vision/detection", openapi_extra=DESCRIBED)
    async def detection(request: Request) -> Response:
        """Detect with the default model."""
        return await predict(request, None)

    @router.post("/vision/custom/list", openapi_extra=KEYED)
    async def list_models(request: Request) -> Response:
        with Upload(replica, request) as upload:
            await read(upload)
        return json_reply({"success": True, "models": list(replica.pipelines)})

    @router.post("/vision/custom/{name}", openapi_extra=DESCRIBED)
    async def custom(request: Request, name: str) -> Response:
        """Detect with a model by name."""
        return await predict(request, name)

    @router.get("/status/ping")
    @router.get("/server/status/ping")
    async def ping() -> Response:
        return json_reply({"success": True})

    app.include_router(router)


def _confidence(text: str) -> float:
    try:
        value = float(text.strip() or MIN_CONFIDENCE)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise RequestError(f"min_confidence is {text[:40]!r}; it must be a number from 0 to 1")
    return value
