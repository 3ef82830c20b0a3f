import numpy as np

from tests.support.int8 import noise
from tests.support.zoo import write_zoo_model
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.quantize import passes
from yoloserve.engines.quantize.layers import Layers
from yoloserve.engines.quantize.statistics import collect_statistics


def test_each_picture_is_counted_once_however_many_run_at_a_time(tmp_path, monkeypatch):
    model = load_model(write_zoo_model(tmp_path, "csp"))
    layers, pictures = Layers(model.network()), noise(model, 7)
    monkeypatch.setattr(passes, "available_cores", lambda: 1)
    alone = collect_statistics(layers, iter(pictures))
    monkeypatch.setattr(passes, "available_cores", lambda: 12)
    for name, counted in collect_statistics(layers, iter(pictures)).items():
        assert counted.pictures == 7
        np.testing.assert_array_equal(counted.counts, alone[name].counts)
        np.testing.assert_array_equal(counted.sums, alone[name].sums)
