"""Darknet's layers against NumPy, written from their definitions."""

import numpy as np
import pytest

from tests.support.models import write_weights
from yoloserve.engines.backends.onnxruntime import CpuGraph, Session
from yoloserve.engines.graph.network import Network
from yoloserve.engines.loaders.darknet.activations import ACTIVATIONS
from yoloserve.engines.loaders.darknet.cfg import read_cfg
from yoloserve.engines.loaders.darknet.layers import BUILDERS
from yoloserve.engines.loaders.darknet.stack import FeatureMap, Stack
from yoloserve.engines.loaders.darknet.weights import read_weights

X = np.random.default_rng(0).normal(0, 3, (4, 6, 8)).astype(np.float32)


@pytest.fixture
def run(tmp_path):
    def run(text, *weights):
        """Layer 0 is X itself."""
        (tmp_path / "cfg").write_text("[net]\n[empty]\n" + text.replace(" ", "\n"))
        write_weights(tmp_path / "weights", *weights)
        stack = Stack(FeatureMap("x", *X.shape))
        for section in read_cfg(tmp_path / "cfg")[1:]:
            stack.layers.append(BUILDERS[section.kind](section, stack))
        assert sum(claim.count for claim in stack.claims) == sum(map(np.size, weights))
        last, constants = stack.previous, read_weights(tmp_path / "weights", stack.claims)
        name = stack.graph.op("Identity", last.name)
        network = Network([], constants, "x", (-1, *X.shape), []).extended(stack.graph, [name])
        ((output,),) = Session(CpuGraph.of(network), 1).run(X[None], [name])
        assert output.shape == (last.channels, last.height, last.width)
        return output

    return run


def windows(x, size, before, after, fill):
    padded = np.pad(x, [(0, 0), (before, after), (before, after)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(1, 2))


def depth(x):
    return np.concatenate([x[:, dy::2, dx::2] for dy in (0, 1) for dx in (0, 1)])


SIGMOID = 1 / (1 + np.exp(-X))
FORMULAS = {
    "linear": X,
    "logistic": SIGMOID,
    "leaky": np.maximum(X, 0.1 * X),
    "revleaky": np.maximum(X, 0.1 * X),
    "relie": np.maximum(X, 0.01 * X),
    "relu": np.maximum(X, 0),
    "relu6": X.clip(0, 6),
    "swish": X * SIGMOID,
    "mish": X * np.tanh(np.log1p(np.exp(X))),
    "hard_mish": np.select([X > 0, X > -2], [X, X * X / 2 + X]),
    "gelu": 0.5 * X * (1 + np.tanh(0.797885 * X + 0.035677 * X**3)),
    "elu": np.where(X >= 0, X, np.expm1(X)),
    "selu": 1.0507 * np.where(X >= 0, X, 1.6732 * np.expm1(X)),
    "tanh": np.tanh(X),
    "loggy": 2 * SIGMOID - 1,
    "hardtan": X.clip(-1, 1),
    "lhtan": np.select([X < 0, X > 1], [0.001 * X, 0.001 * (X - 1) + 1], X),
    "ramp": np.maximum(X, 0) + 0.1 * X,
    "plse": np.select([X < -4, X > 4], [0.01 * (X + 4), 0.01 * (X - 4) + 1], X / 8 + 0.5),
}
HALF = "[route] layers=-1 groups=2 group_id=1"
BLUR = np.outer([1, 2, 1], [1, 2, 1]) / 16
LAYERS = {
    HALF: X[2:],
    "[route] layers=0,0 groups=2 group_id=0": X[[0, 1, 0, 1]],
    "[maxpool] size=2 stride=1": windows(X, 2, 0, 1, -np.inf).max((3, 4)),
    "[maxpool] size=5 stride_x=2": windows(X, 5, 2, 2, -np.inf).max((3, 4))[:, :, ::2],
    "[maxpool] maxpool_depth=1 out_channels=2": np.maximum(X[:2], X[2:]),
    "[maxpool] size=1 stride=2 antialiasing=1": (windows(X, 3, 1, 1, 0) * BLUR).sum((3, 4))[
        :, ::2, ::2
    ],
    "[local_avgpool] size=3": np.nanmean(windows(X, 3, 1, 1, np.nan), (3, 4)),
    "[upsample] scale=3": 3 * X.repeat(2, 1).repeat(2, 2),
    "[upsample] stride=-2": X.reshape(4, 3, 2, 4, 2).sum((2, 4)),
    "[dropout] probability=.5 [sam] from=0": X * X,
    "[avgpool] [scale_channels] from=0": X * X.mean((1, 2), keepdims=True),
    "[max] maxpool_depth=1 [scale_channels] from=0 scale_wh=1": X * X.max(0),
    f"{HALF} [shortcut] from=0": X[2:] + X[:2],
    f"{HALF} [route] layers=0 [shortcut] from=1,0": 2 * X + np.concatenate([X[2:], 0 * X[2:]]),
    "[reorg3d] stride=2": depth(X),
    "[reorg] stride=2": depth(X.reshape(1, 12, 16)).reshape(16, 3, 4),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(run, name):
    output = run(f"[conv] filters=4 activation={name}", np.zeros(4), np.eye(4))
    np.testing.assert_allclose(output, FORMULAS[name], atol=1e-5)


@pytest.mark.parametrize("text", LAYERS)
def test_layers_without_weights(run, text):
    np.testing.assert_allclose(run(text), LAYERS[text], atol=1e-5)


def test_batch_norm_adds_its_epsilon_under_the_root(run):
    output = run("[conv] batch_normalize=1 activation=linear", [3], [2], [1], [0], [1, 0, 0, 0])
    np.testing.assert_allclose(output, 2 * (X[:1] - 1) / np.sqrt(1e-5) + 3, rtol=1e-4)


def test_a_dilated_depthwise_convolution_and_a_shared_one(run):
    kernel = np.random.default_rng(1).normal(size=(4, 3, 3))
    conv = "[conv] filters=4 groups=4 size=3 pad=1 activation=linear"
    output = run(f"{conv} [route] layers=0 {conv} dilation=2 share_index=1", np.ones(4), kernel)
    expected = np.einsum("cyxij,cij->cyx", windows(X, 5, 2, 2, 0)[..., ::2, ::2], kernel) + 1
    np.testing.assert_allclose(output, expected, atol=1e-4)


def test_weighted_shortcuts(run):
    text = "[upsample] stride=1 scale=2 [shortcut] from=0 weights_type={} weights_normalization={}"
    output = run(text.format("per_feature", "relu"), [3, -1])
    np.testing.assert_allclose(output, (3 * 2 * X + 0.001 * X) / 3.0011, rtol=1e-5)
    weights = np.random.default_rng(2).normal(size=(2, 4, 1, 1))
    shares = np.exp(weights - weights.max(0))
    expected = (shares[0] * 2 * X + shares[1] * X) / (0.0001 + shares.sum(0))
    np.testing.assert_allclose(
        run(text.format("per_channel", "softmax"), weights), expected, rtol=1e-5
    )
