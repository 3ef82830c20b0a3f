"""`POST /detect`."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache
from urllib.parse import parse_qs

from fastapi import FastAPI, Request, Response
from pydantic import ValidationError

from ..errors import BadOption, RequestError
from ..pipeline.pipeline import Pipeline
from ..query import Query, class_numbers
from ..results import ImageResult
from ..server.replica import Replica
from .replies import json_reply
from .schema import DETECT_REPLIES, DETECT_REQUEST, MOST_DETECTIONS, DetectQuery
from .uploads import Upload, check_key


def add_detect(app: FastAPI, replica: Replica) -> Callable[[Request], Awaitable[Response]]:
    @lru_cache(256)  # a client sends the same query again and again
    def parse(text: bytes) -> tuple[Pipeline, Query, str]:
        values = parse_qs(text.decode(errors="replace"))
        last = {k: ",".join(v) if k == "classes" else v[-1] for k, v in values.items()}
        try:
            asked = DetectQuery.model_validate(last)
        except ValidationError as error:
            raise BadOption(
                "; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors())
            ) from None
        pipeline = replica.pipeline(asked.model)
        classes = class_numbers(asked.classes, pipeline.model.labels)
        most = min(asked.max_detections, MOST_DETECTIONS + 1)
        query = Query(asked.confidence, asked.iou, most, classes, asked.tile, asked.overlap)
        return pipeline, query, asked.format

    @app.post("/detect", responses=DETECT_REPLIES, openapi_extra=DETECT_REQUEST)
    async def detect(request: Request) -> Response:
        """Detect in one image sent as the body, or in several sent as multipart files."""
        check_key(replica, request)
        pipeline, query, form = parse(request.scope["query_string"])
        model = pipeline.model
        with Upload(replica, request) as upload:
            await upload.read()
            if not upload.images:
                raise RequestError("the form holds no file; with curl, use -F image=@photo.jpg")
            if form == "jpeg" and len(upload.images) > 1:
                raise BadOption(f"format=jpeg takes one image, not {len(upload.images)}")
            with replica.admitted(len(upload.images)):
                results = await replica.detect(pipeline, upload.images, query)
                first, *others = (result for result in results if isinstance(result, ImageResult))
                if any(len(found.detections) > MOST_DETECTIONS for found in (first, *others)):
                    raise BadOption(
                        f"an image has over {MOST_DETECTIONS} detections, the limit; raise "
                        "confidence or lower max_detections"
                    )
                stages = (f"{name};dur={1e3 * time:.2f}" for name, time in first.seconds.items())
                headers = {"Server-Timing": ", ".join(stages)}
                if form == "jpeg":
                    boxes = first.to_result(model.labels).detections
                    drawn = pipeline.draw(upload.images[0], boxes)
                    return Response(await asyncio.wrap_future(drawn), 200, headers, "image/jpeg")
        images = [
            result.to_json(name, model.labels)
            if isinstance(result, ImageResult)
            else {"name": name, "error": str(result)}
            for name, result in zip(upload.names, results, strict=True)
        ]
        return json_reply({"model": model.name, "images": images}, 200, headers)

    return detect
