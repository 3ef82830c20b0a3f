"""Times each plugin's kernel beside PyTorch's operator and a device-to-device copy.

    python -m tools.bench_plugins

Needs a GPU and PyTorch. Prints a Markdown table.
"""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from yoloserve.plugins import cuda
from yoloserve.plugins.layers.group_norm import GroupNorm
from yoloserve.plugins.layers.instance_norm import InstanceNorm
from yoloserve.plugins.layers.layer import Layer
from yoloserve.plugins.layers.mish import Mish
from yoloserve.plugins.layers.scatter_nd import ScatterND
from yoloserve.plugins.layers.yolo import YoloLayer

MAPS = [(8, 64, 304, 304), (8, 128, 76, 76), (8, 512, 19, 19), (1, 64, 152, 152)]
ROTATED_BYTES = 256 << 20  # each launch gets other tensors, so that they come from memory


@dataclass
class Case:
    layer: Layer
    inputs: list[torch.Tensor]
    pytorch: Callable[..., torch.Tensor]
    note: str = ""


def cases(dtype: torch.dtype) -> Iterator[Case]:
    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device="cuda", dtype=dtype)

    for shape in MAPS:
        yield Case(Mish(), [random(*shape)], functional.mish)
    for shape in MAPS:
        scale, bias = random(shape[1]), random(shape[1])
        layer = InstanceNorm(scales=scale.tolist(), bias=bias.tolist())
        yield Case(
            layer, [random(*shape)], partial(functional.instance_norm, weight=scale, bias=bias)
        )
    for shape in MAPS:
        inputs = [random(*shape), random(shape[1]), random(shape[1])]
        yield Case(GroupNorm(num_groups=32), inputs, lambda x, *v: functional.group_norm(x, 32, *v))
    for side in (76, 19):
        head = YoloLayer(
            yoloWidth=side,
            yoloHeight=side,
            numAnchors=3,
            numClasses=80,
            inputMultiplier=608 // side,
            anchors=(12, 16, 19, 36, 40, 28),
            allClasses=1,
        )
        yield Case(head, [random(8, 255, side, side)], torch_yolo(head))

    batch, rows, count = 2, 496 * 432, 12000  # PointPillars on KITTI
    places = torch.stack([torch.randperm(rows, device="cuda")[:count] for _ in range(batch)])
    samples = torch.arange(batch, device="cuda")[:, None].expand_as(places)
    inputs = [random(batch, rows, 64), torch.stack([samples, places], 2), random(batch, count, 64)]
    pillars = ScatterND(output_shape=(batch, rows, 64), index_shape=(batch, count, 2))
    yield Case(
        pillars, inputs, lambda x, i, u: torch.zeros_like(x).index_put_(i.unbind(2), u), "pillars"
    )
    yield Case(ScatterND(), inputs, lambda x, i, u: x.index_put(i.unbind(2), u), "ONNX")


def torch_yolo(layer: YoloLayer) -> Callable[[torch.Tensor], torch.Tensor]:
    """PyTorch has no such operator; this is the usual few lines."""
    side = layer.yoloWidth
    steps = torch.arange(side, device="cuda")
    cells = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), 2).reshape(-1, 2)
    anchors = torch.tensor(layer.constants(), device="cuda").reshape(-1, 1, 2)

    def decode(x: torch.Tensor) -> torch.Tensor:
        x = x.reshape(len(x), 3, 85, -1).transpose(2, 3).float()
        size, squashed = x[..., 2:4].exp() * anchors, x.sigmoid()
        return torch.cat(
            [(squashed[..., :2] + cells) / side - size / 2, size, squashed[..., 4:]], 3
        )

    return decode


def microseconds(work: Callable[[int], object], sets: int) -> float:
    """The median time of one call, replayed from a CUDA graph so that Python is left out."""
    work(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        _outputs = [work(index) for index in range(sets)]  # held, so that each is new memory
    times = []
    for _ in range(15):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end) / sets)
    return statistics.median(times)


def view(tensor: torch.Tensor) -> cuda.Tensor:
    return cuda.Tensor(tensor.data_ptr(), tuple(tensor.shape), np.dtype(str(tensor.dtype)[6:]))


def measure(case: Case) -> tuple[float, float, float]:
    """Ours, PyTorch's, and a copy of the first input."""
    sets = min(64, max(4, ROTATED_BYTES // case.inputs[0].nbytes))
    inputs = [[tensor.clone() for tensor in case.inputs] for _ in range(sets)]
    size = case.layer.workspace_size([tensor.shape for tensor in case.inputs])
    workspace = torch.empty(max(1, size), dtype=torch.uint8, device="cuda")
    expected = case.pytorch(*case.inputs).contiguous()

    def ours(index: int) -> torch.Tensor:
        output, stream = torch.empty_like(expected), torch.cuda.current_stream().cuda_stream
        case.layer.enqueue(
            list(map(view, inputs[index])), view(output), workspace.data_ptr(), stream
        )
        return output

    torch.testing.assert_close(ours(0), expected, rtol=0.02, atol=0.02)
    return (
        microseconds(ours, sets),
        microseconds(lambda index: case.pytorch(*inputs[index]), sets),
        microseconds(lambda index: inputs[index][0].clone(), sets),
    )


def main() -> None:
    cuda.gpus()[0].activate()
    print("| Kernel | Input | Type | Ours, µs | PyTorch | Copy | Speed-up | Of the copy's speed |")
    print("| --- | --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for name, dtype in (("FP16", torch.float16), ("FP32", torch.float32)):
        for case in cases(dtype):
            ours, theirs, copy = measure(case)
            kernel = f"{type(case.layer).__name__} {case.note}".strip()
            shape = "x".join(map(str, case.inputs[0].shape))
            print(
                f"| {kernel} | {shape} | {name} | {ours:.1f} | {theirs:.1f} | {copy:.1f} "
                f"| {theirs / ours:.2f} | {copy / ours:.0%} |"
            )


if __name__ == "__main__":
    main()
