"""The ways to build a model with TensorRT, from the fastest to the safest, and each one's graph."""

from dataclasses import dataclass

from yoloserve.plugins.layers.group_norm import GroupNorm
from yoloserve.plugins.layers.library import LAYERS
from yoloserve.plugins.layers.yolo import YoloLayer

from ...graph.lowering import expand, rational_mish, with_predictions
from ...graph.network import Network
from ...graph.outputs import raw_maps
from ...graph.precision import to_half
from ...graph.tuning import tuned
from ...model import Model, Outputs
from ...options import Plugins, Precision

# The others lose more to broken fusion and changes of layout than their kernels gain.
FASTER_AS_PLUGINS = frozenset([YoloLayer.name, GroupNorm.name])


@dataclass(frozen=True)
class Attempt:
    precision: Precision
    plugins: frozenset[str] = frozenset()  # the layers that stay plugins; the rest are expanded
    decode_outside_engine: bool = False  # our YoloLayer kernel follows the engine
    tune: bool = True

    def __str__(self) -> str:
        plugins = "with plugins" if self.plugins else "without plugins"
        tuning = "" if self.tune else ", untuned"
        return f"{self.precision.upper()} {plugins}{tuning}"


def attempts_for(
    model: Model, precision: Precision, plugins: Plugins, *, has_plugins: bool
) -> list[Attempt]:
    """`plugins` is the user's choice, and `has_plugins` says whether TensorRT takes any."""
    # In FP32, TensorRT-RTX 1.6 gives a tuned graph a race, with other answers in each run.
    # The rewrites do not know of Q/DQ nodes, and what lies between those stays in FP32.
    tune = precision == "fp16"
    attempts = []
    if has_plugins and plugins != "none":
        layers = frozenset(LAYERS) if plugins == "all" else FASTER_AS_PLUGINS
        attempts.append(Attempt(precision, plugins=layers, tune=tune))
    outside = plugins == "auto" and bool(model.output.heads)
    attempts += [
        Attempt(precision, decode_outside_engine=outside, tune=tune),
        # TensorRT can miscompile a rewritten graph, so the last ones keep to the model's own.
        Attempt(precision, decode_outside_engine=outside, tune=False),
    ]
    if precision == "fp16":
        attempts.append(Attempt("fp32", decode_outside_engine=outside, tune=False))
    return list(dict.fromkeys(attempts))


def lower(model: Model, attempt: Attempt) -> tuple[Network, Outputs]:
    # Only our own kernel reads a head with its channels last as fast as any other.
    has_our_kernel = attempt.decode_outside_engine or YoloLayer.name in attempt.plugins
    channels_last = attempt.tune and has_our_kernel and bool(model.output.heads)
    if attempt.tune:
        model = tuned(model, channels_last=channels_last)
    network = model.network() if attempt.decode_outside_engine else with_predictions(model)
    if attempt.precision == "fp16":
        network = to_half(network, raw_maps(model.output))
    network = rational_mish(expand(network, keep=attempt.plugins))
    raw_count = len(model.output.tensors)  # rewrites may rename these, but keep their order
    outputs = Outputs(
        raw=tuple(network.outputs[:raw_count]),
        predictions=tuple(network.outputs[raw_count:]),
        channels_last=channels_last,
    )
    return network, outputs
