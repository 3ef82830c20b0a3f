"""Runs an engine on a stream, with memory of its own. Runners of one engine work side by side."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from yoloserve.plugins import cuda
from yoloserve.plugins.trt import is_rtx, tensorrt

from ...errors import EngineError
from ...graph.outputs import Head
from ...model import Outputs
from ..runner import GpuRunner
from .engine import Engine, Plan, trt_failure


class TensorRtRunner(GpuRunner):
    def __init__(self, engine: Engine, heads: Sequence[Head], classes: int) -> None:
        engine.gpu.activate()
        self.gpu = engine.gpu
        self.stream = cuda.Stream()
        self.batch_sizes = list(engine.plans)
        self._engine: Engine | None = engine
        self._contexts: dict[int, Any] = {}
        try:
            tensors = self._create_contexts(engine)
            self._find_outputs(tensors, engine.outputs, heads, classes)
        except BaseException:
            self.close()
            raise

    def _create_contexts(self, engine: Engine) -> dict[str, cuda.Tensor]:
        """The plans take turns, so they share the largest one's tensors. Returns the outputs."""
        trt = tensorrt()
        largest = engine.plans[self.batch_sizes[-1]].engine
        tensors = {}
        for name in map(largest.get_tensor_name, range(largest.num_io_tensors)):
            shape = tuple(largest.get_tensor_shape(name))
            tensors[name] = self.stream.zeros(shape, trt.nptype(largest.get_tensor_dtype(name)))
        needed = max(plan.engine.device_memory_size_v2 for plan in engine.plans.values())
        scratch = self.stream.empty((needed,), np.uint8)
        self.stream.wait()
        for size, plan in engine.plans.items():
            self._contexts[size] = self._create_context(plan, tensors, scratch)
        (input_name,) = (
            name for name in tensors if largest.get_tensor_mode(name) == trt.TensorIOMode.INPUT
        )
        self.input = tensors.pop(input_name)
        return tensors

    def _create_context(
        self, plan: Plan, tensors: dict[str, cuda.Tensor], scratch: cuda.Tensor
    ) -> Any:
        context = plan.engine.create_execution_context(plan.config)
        if context is None:
            raise trt_failure(self.gpu, "start the engine")
        context.set_device_memory(scratch.address, scratch.nbytes)
        for name, tensor in tensors.items():
            context.set_tensor_address(name, tensor.address)
        return context

    def _find_outputs(
        self, tensors: dict[str, cuda.Tensor], outputs: Outputs, heads: Sequence[Head], classes: int
    ) -> None:
        self._raw = [tensors[name] for name in outputs.raw]
        decoded = [tensors[name] for name in outputs.predictions]
        self._layers = [
            head.layer.to_channels_last() if outputs.channels_last else head.layer for head in heads
        ]
        # An engine without plugins ends at its raw heads, and our YoloLayer kernel follows it.
        self._decode_outside_engine = not decoded
        if self._decode_outside_engine:
            shapes = [
                layer.result_shape(raw.shape)
                for layer, raw in zip(self._layers, self._raw, strict=False)
            ]
            decoded = [self.stream.empty(tuple(shape), np.float32) for shape in shapes]
        entries = 5 + classes
        self.predictions = [
            replace(tensor, shape=(tensor.shape[0], tensor[0].size // entries, entries))
            for tensor in decoded
        ]

    def enqueue(self, batch: int, threshold: cuda.Tensor | None = None) -> None:
        if not self._contexts[batch].execute_async_v3(self.stream.handle):
            raise trt_failure(self.gpu, "run the engine")
        if self._decode_outside_engine:
            for layer, raw, decoded in zip(self._layers, self._raw, self.predictions, strict=False):
                head, output = raw.first(batch), decoded.first(batch)
                layer.enqueue([head], output, 0, self.stream.handle, threshold)

    def check_capturable(self) -> None:
        """Raises unless `enqueue` can be recorded in a CUDA graph. Only TensorRT-RTX can tell."""
        for context in self._contexts.values():
            if is_rtx() and not context.is_stream_capturable(self.stream.handle):
                raise EngineError("TensorRT says that a CUDA graph cannot record this engine")

    def download_raw(self, images: int) -> list[np.ndarray]:
        outputs = [self.stream.download(raw.first(images)) for raw in self._raw]
        for index, layer in enumerate(self._layers):
            if layer.channelsLast:
                outputs[index] = outputs[index][..., : layer.channels].transpose(0, 3, 1, 2)
        return [output.astype(np.float32) for output in outputs]

    def close(self) -> None:
        self.gpu.activate()
        self.stream.close()
        self._contexts.clear()
        self._engine = None
