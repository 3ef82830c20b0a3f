"""Each layer's standard-ONNX form, against NumPy and against the onnx package's own cases."""

import warnings

import numpy as np
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from tests.support.layers import CASES, mish, run, run_layer
from yoloserve.engines.graph.network import Network
from yoloserve.engines.loaders.onnx.importer import import_network
from yoloserve.plugins.graphs import Writer
from yoloserve.plugins.layers.library import layer_of
from yoloserve.plugins.layers.mish import Mish
from yoloserve.plugins.layers.scatter_nd import ScatterND


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_an_expansion_agrees_with_numpy(case):
    inputs = case.inputs("float32")
    case.layer.check([array.shape for array in inputs])
    # ONNX Runtime sums a plane in FP32, which shows where the plane is constant or far from zero.
    tolerance = 1e-2 if "constant" in case.name or "mean-100" in case.name else 1e-4
    output = run_layer(case.layer, *inputs)
    np.testing.assert_allclose(output, case.expected("float32"), rtol=1e-4, atol=tolerance)


def test_mish_in_fp16_does_not_overflow():
    x, graph = np.array([-100, -1, 1, 12, 100], np.float16), Writer()
    Mish().write(graph, "x", out="y")
    output = run(Network(graph.nodes, {}, "x", x.shape, ["y"], halves=frozenset("xy")), x)
    np.testing.assert_allclose(output, [0, -0.303, 0.865, 12, 100], atol=1e-3)
    np.testing.assert_allclose(output, mish(Mish(), x.astype(float)), atol=1e-3)


def test_a_spelt_out_threshold_is_recognised():
    graph = Writer()
    Mish(threshold=3).expand(graph, "x")
    spelt = Network(graph.nodes, graph.constants, "x", (4,), graph.nodes[-1].output)
    (node,) = import_network(spelt.to_onnx(), spelt.outputs).nodes
    assert layer_of(node) == Mish(threshold=3)


def test_one_duplicate_pillar_wins_whole():
    updates = np.repeat(np.arange(1, 6, dtype=np.float32), 4).reshape(1, 5, 4)
    layer = ScatterND(output_shape=(1, 2, 4), index_shape=(1, 5, 2))
    ((empty, claimed),) = run_layer(
        layer, np.ones((1, 2, 4), "f4"), np.ones((1, 5, 2), int), updates
    )
    assert not empty.any()
    assert claimed.min() == claimed.max() >= 1


@pytest.fixture(scope="module")
def onnx_cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases()


@pytest.mark.parametrize(
    "kind", ["Mish", "InstanceNormalization", "GroupNormalization", "ScatterND"]
)
def test_onnxs_own_node_cases(onnx_cases, kind):
    cases = [case for case in onnx_cases if [n.op_type for n in case.model.graph.node] == [kind]]
    assert cases
    for case in cases:
        graph, (((x, *others), (expected,)),) = case.model.graph, case.data_sets
        # The expansions work in FP32, and in opsets that ONNX Runtime knows.
        rtol = 1e-3 if x.dtype == np.float32 else 1e-2
        x, *others = (a.astype("i8" if a.dtype.kind == "i" else "f4") for a in (x, *others))
        case.model.opset_import[0].version = min(case.model.opset_import[0].version, 22)
        for value, array in zip(graph.input[1:], others, strict=True):
            graph.initializer.append(numpy_helper.from_array(array, value.name))
        network = import_network(case.model, [graph.output[0].name])
        if any(a.name == "reduction" for a in graph.node[0].attribute):
            assert network.nodes == list(graph.node)  # not ours: it is left as it is
            continue
        assert layer_of(network.nodes[-1]), case.name
        np.testing.assert_allclose(
            run(network, x), expected.astype("f4"), rtol, rtol / 10, err_msg=case.name
        )
