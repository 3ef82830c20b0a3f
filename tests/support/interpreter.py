"""Runs the fused backend's real calls on the CPU, in Triton's interpreter.

    python -m tests.support.interpreter MODEL...

It prints each model's worst disagreement with ONNX Runtime. It needs a process of its own, as
Triton chooses between compiling and interpreting when it is imported.
"""

import os
import sys

os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from tests.support.blocks import columns, worst_error
from yoloserve.engines.backends.fused import compiler
from yoloserve.engines.backends.fused.arguments import Pointer
from yoloserve.engines.backends.fused.calls import Layout
from yoloserve.engines.backends.fused.kernels import activations
from yoloserve.engines.backends.fused.planner import arena, plan_model
from yoloserve.engines.backends.fused.tiles import candidates
from yoloserve.engines.backends.fused.weights import Weights
from yoloserve.engines.backends.onnxruntime import CpuRunner
from yoloserve.engines.loaders.sources import load_model

BATCH = 3
activations.reciprocal = lambda x: 1.0 / x  # the interpreter has no inline assembly
arena.FEW_IMAGES, arena.LARGE_MAP = 2, 30_000  # so that small models have early steps too


def resolved(value, blocks):
    if isinstance(value, Pointer):
        kind = tl.str_to_ty(f"*{value.element}", None)
        address = blocks[value.block].ctypes.data + value.offset
        return tl.tensor(TensorHandle(np.array([address], np.uint64), kind), kind)
    if not isinstance(value, tuple):
        return int(value)
    items = [resolved(item, blocks) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else tuple(items)


def outputs(model, images):
    """The raw heads, and then the predictions if a step of the plan decodes them."""
    plan = plan_model(model)
    weights = Weights(plan)
    layout = Layout(plan, weights, len(images))
    blocks = {
        "input": images.astype(np.float16),
        # A read of memory that no step has written spoils the result.
        "arena": np.full(layout.arena.size // 2, np.nan, np.float16),
        "weights": np.frombuffer(weights.data, np.uint8),
        "predictions": np.full(
            (len(images), model.predictions, 5 + len(model.labels)), np.nan, np.float32
        ),
    }
    for number, (index, group) in enumerate(layout.arena.rounds(len(images))):
        tiles = candidates(layout.plan.steps[index])
        call = layout.call(index, tiles[number % len(tiles)], group)
        arguments = {name: resolved(value, blocks) for name, value in call.arguments.items()}
        kernel = compiler.kernel_function(call.kernel)[(call.blocks,)]
        with np.errstate(over="ignore"):
            kernel(**arguments, **call.constants, EARLY_START=False)
    for output in layout.plan.outputs:
        shape = (len(images), output.height, output.width, output.padded_channels)
        head = np.ndarray(shape, np.float16, blocks["arena"], layout.arena.offset(output))
        yield head[..., : output.channels].transpose(0, 3, 1, 2).astype(np.float32)
    if not model.output.heads:
        yield from columns(blocks["predictions"])


def error_of(model):
    images = np.random.default_rng(0).random((BATCH, *model.input_shape), np.float32)
    with CpuRunner(model, 1) as cpu:
        *raw, predictions = cpu.outputs(images)
    decoded = [] if model.output.heads else columns(predictions)
    return worst_error(outputs(model, images), [*raw, *decoded])


if __name__ == "__main__":
    for path in sys.argv[1:]:
        print(error_of(load_model(path)), flush=True)
