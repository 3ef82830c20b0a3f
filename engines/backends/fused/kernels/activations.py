"""Activations, in FP32."""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def reciprocal(x: tl.tensor) -> tl.tensor:
    """One instruction, good to the last bit or two. A division takes several."""
    return tl.inline_asm_elementwise("rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return reciprocal(1.0 + tl.exp2(x * -LOG2_E))


@triton.jit
def mish(x: tl.tensor) -> tl.tensor:
    """As plugins/layers/mish.cuh has it, which Triton cannot include."""
    e = tl.exp2(x * LOG2_E)
    return x - x * reciprocal(e * (0.5 * e + 1.0) + 1.0)


@triton.jit
def activate(x: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    KIND: tl.constexpr = ACTIVATION.kind
    A: tl.constexpr = ACTIVATION.a
    B: tl.constexpr = ACTIVATION.b
    if KIND == "mish":
        x = mish(x)
    elif KIND == "leaky":  # with the slope A, from 0 to 1
        x = tl.maximum(x, x * A)
    elif KIND == "swish":
        x = x * sigmoid(x)
    elif KIND == "sigmoid":
        x = sigmoid(x)
    elif KIND == "tanh":
        x = 2.0 * sigmoid(2.0 * x) - 1.0
    elif KIND == "elu":  # with the alpha A, and scaled by B
        x = B * tl.where(x > 0.0, x, A * (tl.exp2(x * LOG2_E) - 1.0))
    elif KIND == "clip":
        x = tl.minimum(tl.maximum(x, A), B)
    elif KIND == "hard_sigmoid":
        x = tl.minimum(tl.maximum(x * A + B, 0.0), 1.0)
    elif KIND == "affine":
        x = x * A + B
    else:
        tl.static_assert(KIND == "linear")
    return x
