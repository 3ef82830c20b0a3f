"""The rewrites of other tools' graphs change their operators, and not their answers."""

import numpy as np
import pytest
from onnx import helper

from yoloserve.engines.graph import simplify
from yoloserve.engines.graph.network import Network
from yoloserve.engines.graph.run import run_once
from yoloserve.plugins.graphs import Writer, attributes

SHAPE = (1, 4, 10, 14)
RANDOM = np.random.default_rng(0)


def values(*shape):
    return RANDOM.uniform(0.5, 1.5, shape).astype(np.float32)


def rewritten(graph, rewrite):
    """Its nodes, once it has been seen to give the same."""
    before = Network(graph.nodes, graph.constants, "x", SHAPE, [graph.nodes[-1].output[0]])
    after, x = rewrite(before), values(*SHAPE)
    (expected,), (actual,) = (run_once(network, x).values() for network in (before, after))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)
    return after.nodes


def kinds(nodes):
    return [node.op_type for node in nodes]


@pytest.mark.parametrize("is_shared", [False, True])
def test_norms_and_factors_are_folded_unless_another_node_reads_the_convolution(is_shared):
    g = Writer()
    first = g.op("Conv", "x", values(6, 4, 3, 3))
    x = g.op("BatchNormalization", first, *values(4, 6), epsilon=0.1)
    x = g.op("Add", values(1, 6, 1, 1), g.op("Mul", x, 3.0))
    g.op("Mul", x, first if is_shared else values(12))
    nodes = rewritten(g, simplify.fold_into_convolutions)
    assert kinds(nodes) == (kinds(g.nodes) if is_shared else ["Conv", "Mul"])


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_auto_pad_becomes_numbers(mode):
    g = Writer()
    x = g.op("Conv", "x", values(6, 4, 3, 3), strides=[2, 2], auto_pad=mode)
    g.op("MaxPool", x, kernel_shape=[2, 2], auto_pad=mode)
    nodes = rewritten(g, simplify.with_plain_windows)
    assert not any("auto_pad" in attributes(node) for node in nodes)


def test_upsampling_by_expand_becomes_a_resize():
    g = Writer()
    x = g.op("Expand", g.op("Reshape", "x", [1, 4, 10, 1, 14, 1]), [1, 4, 10, 2, 14, 3])
    g.op("Reshape", x, [1, 4, 20, 42])
    assert kinds(rewritten(g, simplify.with_plain_windows)) == ["Resize"]


def test_channels_are_taken_by_plain_slices():
    g = Writer()
    g.nodes.append(helper.make_node("Split", ["x", g.operand([1, 3])], ["a", "b"], axis=1))
    g.op("Add", "a", g.op("Slice", g.op("Cast", "b", to=1), [-2], [1 << 40], [1], [1]))
    nodes = rewritten(g, simplify.with_plain_moves)
    assert kinds(nodes) == ["Slice", "Slice", "Slice", "Add"]
    assert {len(node.input) for node in nodes[:3]} == {4}


def test_focus_becomes_one_convolution():
    g, corners = Writer(), ([0, 0], [1, 0], [0, 1], [1, 1])
    parts = [g.op("Slice", "x", at, [99, 99], [2, 3], [2, 2]) for at in corners]
    g.op("Conv", g.op("Concat", *parts, axis=1), values(6, 16, 3, 3), values(6), pads=[1] * 4)
    assert kinds(rewritten(g, simplify.focus_as_convolution)) == ["Conv"]
