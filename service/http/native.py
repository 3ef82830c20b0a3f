"""The server's own protocol: /detect, /models, the health checks, the metrics and the page."""

import asyncio
import json

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4 as PROMETHEUS
from starlette.requests import Request
from starlette.responses import Response

from ..errors import BadOption, RequestError
from ..query import Query
from ..results import ImageResult
from ..server.replica import Replica
from .keys import has_key
from .options import MOST_DETECTIONS, DetectOptions, read_options, read_query
from .page import page
from .protocol import Protocol, Route, pipeline_for
from .replies import Problem, json_reply
from .schema import DETECT_DOCS, HEALTH_DOCS, METRICS_DOCS, MODELS_DOCS
from .uploads import Upload

NO_IMAGE = (
    "the body holds no image; with curl, use -F image=@photo.jpg, and in JSON send "
    '{"image": BASE64} or {"images": [BASE64, ...]}'
)
CAMERAS_LEFT_OUT = b"# The cameras' series are left out, as they need the API key.\n"


async def detect(replica: Replica, request: Request) -> Response:
    """Detect in one image sent as the body, or in several sent in a form or in JSON.

    Options may stand in the query, in the form's fields or in the JSON. The query wins.
    """
    query_string = request.scope["query_string"]
    options = read_query(DetectOptions, query_string)  # a bad one is refused before the upload
    with Upload(replica, request) as upload:
        form = await upload.read()
        if form.fields or form.json:
            options = read_options(DetectOptions, query_string, form)
        pipeline = pipeline_for(replica, request, options.values.model)
        model, draw = pipeline.model, options.values.format == "jpeg"
        query = options.query(model.labels)
        if not form.images:
            raise RequestError(NO_IMAGE)
        if draw and len(form.images) > 1:
            raise BadOption(f"format=jpeg takes one image, not {len(form.images)}")
        with replica.queue.admit(len(form.images)):
            results = await replica.detect(pipeline, form.images, query)
            found = [result for result in results if isinstance(result, ImageResult)]
            warnings = options.warnings + _check_detection_counts(found, query)
            headers = {"Server-Timing": _server_timing(found[0])}
            if draw:
                drawn = pipeline.draw(form.images[0], found[0].to_result(model.labels).detections)
                return _jpeg_reply(await asyncio.wrap_future(drawn), warnings, headers)
    images = []
    for name, result in zip(form.names, results, strict=True):
        if isinstance(result, ImageResult):
            images.append(result.to_json(name, model.labels))
        else:
            images.append({"name": name, "error": str(result)})
    reply = {"model": model.name, "images": images}
    return json_reply(reply | {"warnings": warnings} if warnings else reply, headers=headers)


def _check_detection_counts(results: list[ImageResult], query: Query) -> tuple[str, ...]:
    """Raises if one is over the server's limit. Returns a warning if the client's has cut one."""
    truncated = False
    for result in results:
        if len(result.detections) > MOST_DETECTIONS:
            raise BadOption(
                f"an image has over {MOST_DETECTIONS} detections, the limit; raise confidence or "
                "lower max_detections"
            )
        truncated |= result.truncated
    if not truncated:
        return ()
    return (f"max_detections={query.max_detections} has left detections out; raise it to get more",)


def _jpeg_reply(jpeg: bytes, warnings: tuple[str, ...], headers: dict[str, str]) -> Response:
    if warnings:
        headers["X-Warnings"] = json.dumps(warnings)  # unlike orjson, it writes ASCII alone
    return Response(jpeg, headers=headers, media_type="image/jpeg")


def _server_timing(result: ImageResult) -> str:
    return ", ".join([f"{stage};dur={1e3 * time:.2f}" for stage, time in result.seconds.items()])


async def models(replica: Replica, request: Request) -> Response:
    """The models. The first is the default."""
    described = await replica.describe_models()
    reply = {"default": described[0]["name"], "models": described, "notice": replica.notice}
    return json_reply(reply | {"errors": replica.models.errors})


async def alive(replica: Replica, request: Request) -> Response:
    """The server is alive."""
    return json_reply({"status": "alive"})


async def ready(replica: Replica, request: Request) -> Response:
    """The server can detect."""
    replica.check_ready()
    return json_reply({"status": "ready"})


async def metrics(replica: Replica, request: Request) -> Response:
    """Prometheus series for the whole server. The cameras' series need the key."""
    with_cameras = has_key(replica.settings, request)
    series = await replica.member.ask("scrape", with_cameras)
    if replica.cameras.names and not with_cameras:
        series += CAMERAS_LEFT_OUT
    return Response(series, media_type=PROMETHEUS)


def error_reply(problem: Problem) -> Response:
    return json_reply({"detail": problem.text}, problem.status, problem.headers)


PROTOCOL = Protocol(
    prefix="",
    routes=(
        Route("POST", "/detect", detect, detects=True, docs=DETECT_DOCS),
        Route("GET", "/models", models, docs=MODELS_DOCS),
        Route("GET", "/healthz", alive, docs=HEALTH_DOCS, is_public=True),
        Route("GET", "/readyz", ready, docs=HEALTH_DOCS, is_public=True),
        Route("GET", "/metrics", metrics, docs=METRICS_DOCS, is_public=True),
        Route("GET", "/", page, docs={"include_in_schema": False}, is_public=True),
    ),
    error_reply=error_reply,
)
