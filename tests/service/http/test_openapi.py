"""The OpenAPI document: that it is whole and true, that a client made from it works, and /docs."""

import base64
import importlib
import io
import json
import re
import shutil
import subprocess

import jsonschema
import pytest

from tests.service.video.clips import sliding, write_clip
from tests.support.models import blob_picture, encode
from yoloserve.service.http.routes import ROUTES

PICTURE = encode(blob_picture((0, 1, 2), (1, 3, 0, 0.7)))
ZONE = "yard=0,0,192,0,192,128"
GENERATOR = shutil.which("openapi-python-client")


@pytest.fixture(scope="module")
def document(client):
    return client.get("/openapi.json").json()


def closed(schema):
    """The same schema, but no object may have a key that it does not list."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    copy = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False} | copy if schema.get("type") == "object" else copy


def check_reply(document, reply):
    """Raises unless the document has its status, its type, and each of its keys."""
    path = re.sub("/(blobs|none)", "/{name}", reply.request.url.path)
    described = document["paths"][path][reply.request.method.lower()]["responses"]
    kind = reply.headers["Content-Type"].partition(";")[0]
    schema = described[str(reply.status_code)]["content"][kind]["schema"]
    if kind == "application/json":
        jsonschema.validate(reply.json(), closed(schema | {"components": document["components"]}))


def test_every_body_and_reply_has_a_schema(document):
    for route in ROUTES:
        if not route.docs.get("include_in_schema", True):
            continue
        operation = document["paths"][route.path][route.method.lower()]
        bodies = [operation["requestBody"]] if route.method in ("POST", "PUT") else []
        replies = [reply for status, reply in operation["responses"].items() if status != "204"]
        for body in [*bodies, *replies]:
            assert all(kind.get("schema") for kind in body["content"].values()), route.path


def test_no_reply_has_a_key_that_its_schema_lacks(client, app, document):
    files = [("image", PICTURE), ("image", b"broken")]
    pipeline = app._replica.models.pipeline("fruit")
    pipeline.fallbacks.report("nms_on_cpu", "so that the list of fallbacks has an entry")
    paths = ["/models", "/healthz", "/readyz", "/metrics", "/v1/status/ping", "/cameras"]
    paths += ["/cameras/none/events", "/cameras/none/preview", "/cameras/none/counts", "/events"]
    replies = [client.get(path) for path in paths]
    for path in ["/detect", "/v1/vision/detection", "/v1/vision/custom/blobs"]:
        replies.append(client.post(f"{path}?max_detections=1&odd=1", files=files))
        replies.append(client.post(path, files=files * 2))
        replies.append(client.post(path, content=b"broken"))
    replies.append(client.post("/v1/vision/custom/list"))
    replies.append(client.post("/track", content=b"broken"))
    for query in ["format=jpeg", "model=none", "iou=2"]:
        replies.append(client.post(f"/detect?{query}", content=PICTURE))
    assert {reply.status_code for reply in replies} == {200, 400, 404, 413, 415, 422}
    for reply in replies:
        check_reply(document, reply)


def test_that_check_notices_a_new_key(client, app, document, monkeypatch):
    pipeline = app._replica.models.pipeline(None)
    described = pipeline.describe()
    monkeypatch.setattr(pipeline, "describe", lambda: described | {"new": 1})
    with pytest.raises(jsonschema.ValidationError, match="'new' was unexpected"):
        check_reply(document, client.get("/models"))


@pytest.mark.skipif(not GENERATOR, reason="there is no openapi-python-client on PATH")
def test_a_generated_client_works(client, tmp_path, monkeypatch):
    (tmp_path / "openapi.json").write_bytes(client.get("/openapi.json").content)
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    options = "--path openapi.json --config config.json --meta none --output-path generated"
    command = [GENERATOR, "generate", *options.split(), "--fail-on-warning"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr

    monkeypatch.syspath_prepend(tmp_path)
    generated, models, types = (
        importlib.import_module(f"generated{part}") for part in ("", ".models", ".types")
    )
    connection = generated.Client("http://testserver").set_httpx_client(client)

    def call(operation, **arguments):
        module = importlib.import_module(f"generated.api.{operation}")
        return module.sync(client=connection, **arguments)

    def file():
        return types.File(io.BytesIO(PICTURE), "a.png")

    in_base64 = base64.b64encode(PICTURE).decode()
    for arguments in [
        {"body": file(), "class_confidence": "red:1"},
        {"body": models.DetectForm(image=[file()], classes="green", agnostic=True)},
        {"body": models.DetectJson(images=[in_base64], classes=["green"])},
        {"body": models.DetectJson(image=in_base64, confidence=1, class_confidence="green:0.3")},
    ]:
        (image,) = call("default.detect_detect_post", **arguments).images
        assert [(one.label, one.box.x1) for one in image.detections] == [("green", 96)]
    assert "iou" in call("default.detect_detect_post", body=file(), iou=2).detail
    assert call("default.models_models_get").models[0].labels == ["red", "green", "blue"]
    form = models.DeepStackForm(image=file(), min_confidence=0.9)
    deepstack = "deep_stack_and_code_project_ai.detection_v1_vision_detection_post"
    assert [one.label for one in call(deepstack, body=form).predictions] == ["red"]

    clip = write_clip(tmp_path / "clip.mp4", sliding(3))
    with clip.open("rb") as video:
        reply = call("default.track_track_post", body=types.File(video), zone=[ZONE])
    assert [json.loads(line)["frame"] for line in reply.payload] == [1, 2, 3]
    assert call("default.cameras_cameras_get").cameras == []
    preview = "default.camera_preview_cameras_name_preview_get"
    assert "none" in call(preview, name="none").detail
