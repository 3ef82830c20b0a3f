"""How `load_runners` copes with little memory. tests/gpu does the same on a real GPU."""

from unittest import mock

import pytest

from yoloserve.engines.build import loading
from yoloserve.engines.build.cache import recipe_for
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.loaders.engine_file import Bundle, Manifest, Setback
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.model import Outputs
from yoloserve.engines.options import Options
from yoloserve.plugins.cuda import Gpu
from yoloserve.plugins.errors import OutOfGpuMemory

MIB_AN_IMAGE = 100


@pytest.fixture
def load(trt, blobs, monkeypatch):
    """Two runners of a cached engine, on a GPU that has only a count of its free memory."""
    model, gpu, free = load_model(blobs), Gpu(0, "any", (8, 9), 24 << 30), {}
    manifest = Manifest(
        name="blobs",
        recipe=recipe_for(model, Options(), gpu),
        precision="fp16",
        plugins=(),
        error=0,
        batches=(1, 4, 8, 16),
        outputs=Outputs(raw=()),
        setbacks=(Setback(kind="no_plugins", reason="none", may_pass=False),),
    )
    bundle = Bundle(manifest, {f"{batch}.plan": b"" for batch in manifest.batches})

    class Runner:
        stream = enqueue = mock.Mock()

        def __init__(self, members, heads, classes):
            self.batch_sizes = [int(name.removesuffix(".plan")) for name in members]
            if free["mib"] < MIB_AN_IMAGE * self.batch_sizes[-1]:
                raise OutOfGpuMemory
            free["mib"] -= MIB_AN_IMAGE * self.batch_sizes[-1]

        def __enter__(self):
            return self

        def __exit__(self, *exception):
            free["mib"] += MIB_AN_IMAGE * self.batch_sizes[-1]

    monkeypatch.setattr(loading, "load_or_build", lambda *args, **kwargs: bundle)
    monkeypatch.setattr(loading, "Engine", lambda gpu, members, *args, **kwargs: members)
    monkeypatch.setattr(loading, "TensorRtRunner", Runner)
    monkeypatch.setattr(Gpu, "free_memory", lambda self: free["mib"] << 20)

    def load(free_mib):
        free["mib"], fallbacks = free_mib, Fallbacks("blobs")
        runners = loading.load_runners(model, Options(), gpu, 2, fallbacks).runners
        return [runner.batch_sizes[-1] for runner in runners], [f.kind for f in fallbacks.so_far()]

    return load


def test_a_cached_engines_fallbacks_are_reported(load):
    assert load(4000) == ([16, 16], ["no_plugins"])


@pytest.mark.parametrize(("free_mib", "largest"), [(3300, 8), (2500, 8), (1400, 4), (200, 1)])
def test_the_batch_shrinks_until_there_is_room_for_pictures_too(load, free_mib, largest):
    assert load(free_mib) == ([largest, largest], ["no_plugins", "smaller_batch"])


def test_no_room_for_one_image_is_an_error(load):
    with pytest.raises(OutOfGpuMemory, match="even for a batch of 1"):
        load(150)
