from types import SimpleNamespace

import pytest

from yoloserve.plugins.cuda import Gpu
from yoloserve.service.server import sizing

H100 = Gpu(0, "H100", (9, 0), 79 << 30, multiprocessors=132)
T4 = Gpu(0, "T4", (7, 5), 15 << 30, multiprocessors=40)
SMALL = Gpu(0, "RTX 3050", (8, 6), 4 << 30, multiprocessors=16)
FULL = SimpleNamespace(parameters=64e6, width=608, height=608)
TINY = SimpleNamespace(parameters=6e6, width=416, height=416)


@pytest.mark.parametrize(
    ("models", "gpus", "cores", "cameras", "replicas"),
    [
        ([FULL], [H100], 16, 0, 6),
        ([TINY], [H100], 16, 0, 8),
        ([TINY], [H100], 64, 0, 8),
        ([TINY], [H100], 2, 0, 1),
        ([FULL], [H100] * 4, 16, 0, 2),
        ([FULL], [H100], 16, 64, 8),
        ([FULL], [H100] * 2, 64, 200, 13),
        ([FULL] * 3, [T4], 8, 0, 2),  # only the worker holds them
        ([FULL] * 3, [T4], 8, 1, 1),
        ([TINY], [T4], 16, 0, 2),
        ([TINY, FULL], [T4], 16, 0, 1),
        ([TINY], [SMALL], 16, 0, 1),
    ],
)
def test_replicas_follow_the_models_and_the_machine(
    monkeypatch, models, gpus, cores, cameras, replicas
):
    monkeypatch.setattr(sizing, "available_cores", lambda: cores)
    assert sizing.replicas_per_gpu(models, gpus, cameras) == replicas
