"""The INT8 network: its form, and what the CPU makes of it."""

import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support.foreign import write_detector
from tests.support.int8 import noise, operators, quantized, raw, write_quantized, write_set_model
from tests.support.server import run
from tests.support.zoo import MODELS, conv, write_zoo_model
from yoloserve.engines.backends.onnxruntime import CpuRunner
from yoloserve.engines.build.comparison import LIMIT, Reference
from yoloserve.engines.graph.int8 import Int8Kernel
from yoloserve.engines.loaders.sources import load_model
from yoloserve.plugins.graphs import Reader


def error(actual, expected):
    return np.abs(actual - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("is_mixed", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_the_cpu_computes_what_the_file_says_and_that_is_near_fp32(tmp_path, name, is_mixed):
    exact = load_model(write_zoo_model(tmp_path, name))
    model = load_model(write_quantized(exact, tmp_path / "int8.onnx", is_mixed))
    images = noise(model, 2)
    assert 0 < error(raw(model, images), raw(exact, images)) < 0.06
    assert error(raw(model, images), raw(replace(model, int8=None), images)) < 0.05


def test_the_file_is_standard_and_symmetric_and_any_runtime_takes_it(tmp_path):
    exact = load_model(write_zoo_model(tmp_path, "stages"))
    proto = onnx.load(path := write_quantized(exact, tmp_path / "int8.onnx"))
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in proto.graph.node} == {""}
    constants = {one.name: onnx.numpy_helper.to_array(one) for one in proto.graph.initializer}
    nodes = [node for node in proto.graph.node if node.op_type.endswith("uantizeLinear")]
    for node in nodes:
        scale, zero = constants[node.input[1]], constants[node.input[2]]
        assert (zero.dtype, zero.any()) == (np.int8, False)
        assert scale.ndim == (node.input[0] in constants)  # by filter, or one for a whole map
    assert sum(node.input[0] in constants for node in nodes) == 11
    assert json.loads(proto.metadata_props[0].value)["format"] == 2

    images = noise(exact, 2)
    (confs,) = onnxruntime.InferenceSession(path).run(["confs"], {"images": images})
    with CpuRunner(exact, 1) as runner:
        predictions = runner.run(images)
    np.testing.assert_allclose(confs, predictions[..., 4:5] * predictions[..., 5:], atol=0.02)


def test_the_cpu_multiplies_integers(tmp_path):
    model = quantized(load_model(write_zoo_model(tmp_path, "stages")))
    counts = operators(model)
    assert counts["QLinearConv"] + counts["MatMulIntegerToFloat"] == 11
    assert (counts["Conv"], counts["QLinearConv"] > 0) == (1, True)


def test_the_largest_products_do_not_saturate(tmp_path):
    """Without VNNI, two of them overflow the 16 bits of ONNX Runtime's usual kernels."""
    layers = conv(32, activation="linear") + conv(32, 3)
    first, second = (np.ones(32), np.full(96, 0.01)), (np.zeros(32), np.ones(32 * 32 * 9))
    model = write_set_model(tmp_path, layers, *first, *second, np.zeros(7), np.ones(7 * 32))
    images = noise(model, 1)
    assert error(raw(quantized(model), images), raw(model, images)) < 0.03


@pytest.mark.parametrize("activation", ["leaky", "relu", "mish", "linear"])
def test_dead_channels_and_constant_layers(tmp_path, activation):
    random = np.random.default_rng(0)
    first = random.normal(size=(4, 3))
    first[1:3] = 0  # channel 1 is always zero, and channel 2 is a constant
    second = random.normal(size=(4, 4))
    second[0] = 1e-9  # next to its bias, this filter's weights are nothing
    model = write_set_model(
        tmp_path,
        conv(4, activation=activation) * 4 + "[route] layers=1,2,3 ",
        *([0.3, 0, 5, 0.1], first),
        *([7, 0, 0, 0], second),
        *([1, 2, -3, 0], np.zeros(16)),  # a layer of constants
        *(np.zeros(4), np.zeros(16)),  # and one of zeros
        *(np.zeros(7), random.normal(size=7 * 12)),
    )
    images = noise(model, 2)
    assert error(raw(quantized(model), images), raw(model, images)) < 0.02


def test_a_weak_channel_keeps_its_digits_beside_a_strong_one(tmp_path):
    head = np.tile([1, 1000], 7)
    model = write_set_model(
        tmp_path, conv(2), [0, 0], [[1, 0, 0], [0, 0.001, 0]], np.zeros(7), head
    )
    images = noise(model, 2)
    assert error(raw(quantized(model), images), raw(model, images)) < 0.01


def test_the_bias_takes_back_what_rounding_adds_on_average(tmp_path):
    """Beside one large weight, all the small ones round to zero."""
    head = np.tile([1] + [0.003] * 63, 7)
    model = write_set_model(tmp_path, conv(64), np.ones(64), np.full(192, 0.1), np.zeros(7), head)
    images = noise(model, 4)
    assert abs((raw(quantized(model), images) - raw(model, images)).mean()) < 0.01  # else 0.2


def test_another_tools_decoding_stays_in_floating_point(tmp_path):
    model = quantized(exact := load_model(write_detector(tmp_path / "foreign.onnx")))
    network = model.network()
    source = Reader(network.nodes, network.constants)
    convolutions = [node for node in network.nodes if node.op_type == "Conv"]
    assert Int8Kernel.of(convolutions[-1], source)
    behind = network.nodes[network.nodes.index(convolutions[-1]) :]
    assert "QuantizeLinear" not in {node.op_type for node in behind}
    images = noise(model, 1)
    assert error(raw(model, images), raw(exact, images)) < 0.05


def test_the_start_up_comparison_allows_for_rounding_but_not_for_a_fault(tmp_path):
    model = quantized(load_model(write_zoo_model(tmp_path, "stages")))
    reference = Reference.of(model)
    assert reference.allowance > 0
    with CpuRunner(replace(model, int8=None), 1) as right:  # it rounds at other places
        assert reference.error_of(right, 2) < 0.01
    network = model.network()
    kernel = next(
        name for name, value in network.constants.items() if value.shape == (24, 12, 3, 3)
    )
    broken = replace(network, constants={**network.constants, kernel: -network.constants[kernel]})
    with CpuRunner(replace(model, network=lambda: broken), 1) as wrong:
        assert reference.error_of(wrong, 2) > LIMIT


def test_tensorrt_builds_it(rtx, tmp_path):
    path = write_quantized(load_model(write_zoo_model(tmp_path, "stages")), tmp_path / "a.onnx")
    options = ("--compute-capability", "8.9", "--max-batch", 1, "--json")
    done = run("build", "--model", path, *options, "-o", tmp_path / "a.engine")
    facts = json.loads(done.stdout or pytest.fail(done.stderr))
    assert (facts["precision"], facts["plugins"]) == ("int8", ["YoloLayer_TRT"])
    assert load_model(tmp_path / "a.engine").int8 == load_model(path).int8
