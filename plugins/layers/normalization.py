"""The kernel launch that instance and group normalization share."""

import math
from functools import partial
from pathlib import Path

from ..cuda import Tensor, kernels
from .layer import FLOAT32, Layer, Shapes

FULL_GRID = 512  # blocks that keep the largest GPUs busy
MIN_PART = 32768  # bytes; a smaller part does not repay a second launch
MOMENTS_BYTES = 3 * 4  # `Moments` in normalization.cu
WARP, MAX_THREADS = 32, 1024
THREAD_BYTES = 6 * 16  # what a thread should get at least: six packs


class Normalization(Layer):
    source = Path(__file__).with_suffix(".cu")

    def check(self, shapes: Shapes) -> None:
        super().check(shapes)
        self.require(len(shapes[0]) >= 3, f"the input is {shapes[0]}; it needs rank 3 or more")

    def workspace_size(self, shapes: Shapes) -> int:
        return FULL_GRID * MOMENTS_BYTES

    def normalize(
        self,
        x: Tensor,
        y: Tensor,
        *,
        scale: Tensor,
        bias: Tensor,
        groups: int,
        epsilon: float,
        workspace: int,
        stream: int,
    ) -> None:
        """From `x` to `y`. `scale` and `bias` have a value for each channel."""
        if not x.size:
            return
        all_groups, plane = x.shape[0] * groups, math.prod(x.shape[2:])
        length = x.size // all_groups
        self.require(length < 2**31 - 2**16, f"a group of {length} values is too large")
        # A block takes one group and reads it twice, the second time from the cache. Where there
        # are too few groups to fill the GPU, each is cut into parts with a block each, and a first
        # launch leaves the parts' statistics in the workspace.
        group_bytes, parts = length * x.dtype.itemsize, 1
        if all_groups < FULL_GRID // 4:
            parts = max(1, min(FULL_GRID // all_groups, group_bytes // MIN_PART))
        warps = kernels.blocks(group_bytes // parts, WARP * THREAD_BYTES)
        threads = min(MAX_THREADS, WARP * warps)
        module = kernels.load(self.source, x.dtype)
        launch = partial(module.launch, grid=(all_groups, parts), threads=threads, stream=stream)
        if parts > 1:
            launch("measure_parts", (x, y, length, workspace))
        is_fp32 = scale.dtype == FLOAT32
        launch("normalize", (x, y, length, workspace, scale, bias, is_fp32, groups, plane, epsilon))
