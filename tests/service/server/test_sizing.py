from dataclasses import replace

import pytest

from yoloserve.engines.loaders.sources import load_model
from yoloserve.plugins.cuda import Gpu
from yoloserve.service.server import sizing

H100 = Gpu(0, "H100", (9, 0), 79 << 30, multiprocessors=132)
T4 = Gpu(0, "T4", (7, 5), 15 << 30, multiprocessors=40)
FULL = {"parameters": 64e6, "width": 608, "height": 608}
TINY = {"parameters": 6e6, "width": 416, "height": 416}


@pytest.mark.parametrize(
    ("models", "gpus", "cores", "replicas"),
    [
        ([FULL], [H100], 16, 10),
        ([TINY, FULL], [T4], 16, 10),
        ([TINY], [H100], 64, 10),
        ([TINY], [H100], 1, 1),
        ([FULL], [H100] * 4, 16, 2),
        ([FULL] * 3, [T4], 8, 2),
    ],
)
def test_replicas_follow_the_models_and_the_machine(
    monkeypatch, blobs, models, gpus, cores, replicas
):
    models = [replace(load_model(blobs), **size) for size in models]
    monkeypatch.setattr(sizing, "available_cores", lambda: cores)
    assert sizing.replicas_per_gpu(models, gpus) == replicas
