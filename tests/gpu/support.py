"""What the tests of the pipeline and of its JPEG decoders share."""

from contextlib import closing
from dataclasses import replace

from tests.support.models import blob_picture, encode
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.service.imaging.decode import open_image
from yoloserve.service.pipeline.local import LocalPipeline

OPTIONS = Options(max_batch=4)
JPEG = encode(blob_picture((0, 1, 1), scale=4), ".jpg")


def open_pipeline(path, preprocess="auto"):
    backend = choose_backend("auto")
    return closing(LocalPipeline(load_model(path), backend, OPTIONS, preprocess=preprocess))


def variant(model, letterbox, beta=None):
    own = replace(model.input, fit="darknet") if letterbox else model.input
    return replace(model, input=own, suppression=replace(model.suppression, beta=beta))


def dog(shared):
    return open_image((shared / "data/photos/dog.jpg").read_bytes()).decode()


def network_input(lane, slot):
    return lane.runner.stream.download(lane.runner.input[slot])


def fallback_counts(pipeline):
    return {one.kind: one.count for one in pipeline.fallbacks.so_far()}
