"""The server's own protocol: /detect, /models, the health checks, the metrics and the page."""

import asyncio
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import parse_qs

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import FileResponse, Response

from ..errors import BadOption, RequestError, Unauthorized
from ..pipeline.pipeline import Pipeline
from ..query import Query, class_numbers
from ..results import ImageResult
from ..server.models import Models
from ..server.replica import Replica
from .keys import WRONG_KEY, has_key
from .protocol import Protocol, Route
from .replies import Problem, json_reply
from .schema import DETECT_DOCS, KEYED, MOST_DETECTIONS, DetectQuery
from .uploads import Upload, delay_refusal

WEB = Path(__file__).parents[1] / "web"
PAGE_POLICY = "default-src 'self'; img-src 'self' blob: data:; media-src 'self' blob:"


async def detect(replica: Replica, request: Request) -> Response:
    """Detect in one image sent as the body, or in several sent as multipart files."""
    if not has_key(replica.settings, request):
        await delay_refusal(replica, request)
        raise Unauthorized(WRONG_KEY)
    options = _parse_options(replica.models, request.scope["query_string"])
    pipeline, model = options.pipeline, options.pipeline.model
    with Upload(replica, request) as upload:
        form = await upload.read()
        if not form.images:
            raise RequestError("the form holds no file; with curl, use -F image=@photo.jpg")
        if options.draw and len(form.images) > 1:
            raise BadOption(f"format=jpeg takes one image, not {len(form.images)}")
        with replica.queue.admit(len(form.images)):
            results = await replica.detect(pipeline, form.images, options.query)
            found = [result for result in results if isinstance(result, ImageResult)]
            _check_detection_counts(found)
            headers = {"Server-Timing": _server_timing(found[0])}
            if options.draw:
                drawn = pipeline.draw(form.images[0], found[0].to_result(model.labels).detections)
                jpeg = await asyncio.wrap_future(drawn)
                return Response(jpeg, headers=headers, media_type="image/jpeg")
    images = []
    for name, result in zip(form.names, results, strict=True):
        if isinstance(result, ImageResult):
            images.append(result.to_json(name, model.labels))
        else:
            images.append({"name": name, "error": str(result)})
    return json_reply({"model": model.name, "images": images}, headers=headers)


@dataclass(frozen=True)
class _Options:
    pipeline: Pipeline
    query: Query
    draw: bool


@lru_cache(256)  # a client sends the same query again and again
def _parse_options(models: Models, query_string: bytes) -> _Options:
    given = {}
    for name, values in parse_qs(query_string.decode(errors="replace")).items():
        given[name] = ",".join(values) if name == "classes" else values[-1]
    try:
        asked = DetectQuery.model_validate(given)
    except ValidationError as error:
        faults = (f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
        raise BadOption("; ".join(faults)) from None
    pipeline = models.pipeline(asked.model)
    query = Query(
        confidence=asked.confidence,
        iou=asked.iou,
        # One more than the limit is enough to tell that an image is over it.
        max_detections=min(asked.max_detections, MOST_DETECTIONS + 1),
        classes=class_numbers(asked.classes, pipeline.model.labels),
        tile=asked.tile,
        overlap=asked.overlap,
    )
    return _Options(pipeline, query, draw=asked.format == "jpeg")


def _check_detection_counts(results: list[ImageResult]) -> None:
    for result in results:
        if len(result.detections) > MOST_DETECTIONS:
            raise BadOption(
                f"an image has over {MOST_DETECTIONS} detections, the limit; raise confidence or "
                "lower max_detections"
            )


def _server_timing(result: ImageResult) -> str:
    return ", ".join([f"{stage};dur={1e3 * time:.2f}" for stage, time in result.seconds.items()])


async def models(replica: Replica, request: Request) -> Response:
    """The models. The first is the default."""
    if not has_key(replica.settings, request):
        raise Unauthorized(WRONG_KEY)
    described = [pipeline.describe() for pipeline in replica.models.pipelines.values()]
    default = described[0]["name"]
    return json_reply({"default": default, "models": described, "notice": replica.notice})


async def alive(replica: Replica, request: Request) -> Response:
    """The server is alive."""
    return json_reply({"status": "alive"})


async def ready(replica: Replica, request: Request) -> Response:
    """The server can detect."""
    replica.check_health()
    return json_reply({"status": "ready"})


async def metrics(replica: Replica, request: Request) -> Response:
    """Prometheus series for the whole server."""
    return Response(await replica.scrape(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def page(replica: Replica, request: Request) -> Response:
    return FileResponse(WEB / "index.html", headers={"Content-Security-Policy": PAGE_POLICY})


def error_reply(problem: Problem) -> Response:
    return json_reply({"detail": problem.text}, problem.status, problem.headers)


PROTOCOL = Protocol(
    prefix="",
    routes=(
        Route("POST", "/detect", detect, detects=True, docs=DETECT_DOCS),
        Route("GET", "/models", models, docs={"openapi_extra": KEYED}),
        Route("GET", "/healthz", alive),
        Route("GET", "/readyz", ready),
        Route("GET", "/metrics", metrics, docs={"response_class": Response}),
        Route("GET", "/", page, docs={"include_in_schema": False}),
    ),
    error_reply=error_reply,
)
