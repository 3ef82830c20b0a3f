"""The kernel launch that instance and group normalization share."""

import math
from functools import partial
from pathlib import Path

from ..cuda import Tensor, kernels
from .layer import FLOAT32, Layer, Shapes

FULL_GRID = 512  # blocks that keep the largest GPUs busy
MIN_PART = 32768  # bytes; a smaller part does not repay a second launch


class Normalization(Layer):
    source = Path(__file__).with_suffix(".cu")

    def check(self, shapes: Shapes) -> None:
        super().check(shapes)
        self.require(len(shapes[0]) >= 3, f"the input is {shapes[0]}; it needs rank 3 or more")

    def workspace_size(self, shapes: Shapes) -> int:
        return FULL_GRID * 3 * 4

    def normalize(
        self,
        tensors: tuple[Tensor, Tensor, Tensor, Tensor],
        groups: int,
        epsilon: float,
        workspace: int,
        stream: int,
    ) -> None:
        """`tensors` are the input, the output, and each channel's scale and bias."""
        x, y, scale, bias = tensors
        if not x.size:
            return
        count, plane = x.shape[0] * groups, math.prod(x.shape[2:])
        length = x.size // count
        self.require(length < 2**31 - 2**16, f"a group of {length} values is too large")
        # One block a group reads it twice, the second time from cache. Too few groups to fill
        # the GPU are cut into parts, whose statistics a first launch leaves in the workspace.
        size = length * x.dtype.itemsize
        parts = max(1, min(FULL_GRID // count, size // MIN_PART)) if count < FULL_GRID // 4 else 1
        threads = min(1024, 32 * kernels.blocks(size // parts, 32 * 16 * 6))
        module = kernels.load(self.source, x.dtype)
        launch = partial(module.launch, grid=(count, parts), threads=threads, stream=stream)
        if parts > 1:
            launch("measure_parts", (x, y, length, workspace))
        is_fp32 = scale.dtype == FLOAT32
        launch("normalize", (x, y, length, workspace, scale, bias, is_fp32, groups, plane, epsilon))
