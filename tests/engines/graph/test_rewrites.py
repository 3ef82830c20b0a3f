"""Rewrites of the graph keep its answers, and the start-up comparison notices when they do not."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from tests.support.foreign import write_detector
from tests.support.models import write_random_model
from yoloserve.engines.backends.onnxruntime import CpuRunner
from yoloserve.engines.backends.tensorrt.lowering import Attempt, lower
from yoloserve.engines.build.comparison import LIMIT, disagreement, probe_pictures
from yoloserve.engines.cores import available_cores
from yoloserve.engines.graph.lowering import expand
from yoloserve.engines.graph.network import Network
from yoloserve.engines.graph.tuning import keep_convolutions, tuned
from yoloserve.engines.graph.winograd import winograd
from yoloserve.engines.loaders.sources import load_model
from yoloserve.plugins.graphs import Writer

SPP = """[net] width=24 height=16 channels=3 [conv] filters=4 activation=mish
    [max] size=5 [route] layers=0 [max] size=9 [route] layers=0 [max] size=13 [route] layers=0
    [max] size=3 [route] layers=1,3,5,7 [conv] filters=6 [route] layers=-1,0 [conv] filters=6
    [yolo] classes=1 anchors=3,4 new_coords=1 [max] size=2 [yolo] classes=1 anchors=5,6"""


def run(graph, x):
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    (image,) = session.get_inputs()
    return session.run(None, {image.name: x.astype("f2" if "16" in image.type else "f4")})


@pytest.mark.parametrize("source", ["spp", "codes", "foreign"])
def test_tuning_keeps_the_predictions(tmp_path, source):
    files = {
        "spp": write_random_model(tmp_path, "\n".join(SPP.split())),
        "foreign": write_detector(tmp_path / "foreign.onnx"),
    }
    model = load_model(files.get(source, source))
    pictures, faster = probe_pictures(model), tuned(model, channels_last=True)
    if model.output.heads:
        assert len(faster.network().nodes) != len(model.network().nodes)
    expected = CpuRunner(model, 1).run(pictures)
    np.testing.assert_allclose(CpuRunner(faster, 1).run(pictures), expected, 1e-3, 1e-4)


def test_dilating_one_cell_changes_nothing():
    model = load_model("codes")
    graph, pictures = expand(model.network()).to_onnx(), probe_pictures(model)
    before, expected = graph.SerializeToString(), run(graph, pictures)
    keep_convolutions(graph.graph)
    assert graph.SerializeToString() != before
    assert disagreement(run(graph, pictures), expected) < 1e-4


@pytest.mark.parametrize(
    ("filters", "channels", "height", "width"),
    [(136, 128, 24, 24), (136, 128, 25, 31), (520, 256, 13, 10)],  # the last has shared weights
)
def test_winograd_is_a_convolution(filters, channels, height, width):
    random, graph = np.random.default_rng(0), Writer(["x"])
    kernel, bias, x = (
        random.normal(size=shape).astype("f4")
        for shape in [(filters, channels, 3, 3), filters, (1, channels, height, width)]
    )
    output = graph.op("Conv", "x", kernel / 30, bias, pads=[1] * 4)
    direct = Network(graph.nodes, graph.constants, "x", x.shape, [output])
    assert "Conv" not in {node.op_type for node in winograd(direct).nodes}
    np.testing.assert_allclose(
        run(winograd(direct).to_onnx(), x), run(direct.to_onnx(), x), atol=2e-4
    )


def outputs_of(model):
    return CpuRunner(model, 2).outputs(probe_pictures(model))


def test_a_trained_mish_model_in_fp16_passes_the_comparison():
    model = load_model("codes")
    network, _ = lower(model, Attempt("fp16"))
    kernels = [value for value in network.constants.values() if value.ndim == 4 and value.size > 8]
    assert {value.dtype for value in kernels} == {np.dtype("f2")}
    outputs = run(network.to_onnx(), probe_pictures(model))
    predictions = np.concatenate([part.reshape(2, -1, 8) for part in outputs[3:]], axis=1)
    assert 0 < disagreement([*outputs[:3], predictions], outputs_of(model)) < LIMIT / 5


@pytest.mark.parametrize("which", [0, 10, -1])
def test_one_broken_layer_fails_the_comparison(which):
    model = load_model("codes")
    network = model.network()
    victim = [node for node in network.nodes if node.op_type == "Mish_TRT"][which]
    relu = helper.make_node("Relu", victim.input, victim.output)
    broken = replace(network, nodes=[relu if node is victim else node for node in network.nodes])
    error = disagreement(outputs_of(replace(model, network=lambda: broken)), outputs_of(model))
    print(error)
    assert error > LIMIT


def test_a_nan_or_one_wrong_picture_of_a_batch_fails_the_comparison():
    expected = np.random.default_rng(0).random((2, 50, 8))
    for fault in (np.nan, 0):
        actual = np.tile(expected, (8, 1, 1))
        assert disagreement([actual], [expected]) == 0
        actual[13] = fault
        assert disagreement([actual], [expected]) > LIMIT


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"cpu.max": "200000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_threads_follow_a_containers_quota(tmp_path, monkeypatch, files, limit):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert available_cores(tmp_path) == limit
