from contextlib import closing

import pytest

from tests.gpu.support import OPTIONS
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.loaders.sources import load_model
from yoloserve.service.pipeline.gpu.device import GpuDevice


@pytest.fixture(scope="module")
def device(gpu, tiny):
    backend = choose_backend("auto")
    with closing(GpuDevice(load_model(tiny), backend, OPTIONS, "gpu", Fallbacks("tiny"))) as opened:
        yield opened
