"""The GPU backend: TensorRT engines, one for each batch size, driven through CUDA graphs."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from yoloserve.plugins import cuda, register
from yoloserve.plugins.cuda import Gpu
from yoloserve.plugins.trt import tensorrt

from ...errors import EngineError
from ...graph.lowering import ROWS
from ...graph.tuning import CHANNELS_LAST
from ...model import Head


@cache
def trt_logger() -> Any:
    return tensorrt().Logger(tensorrt().Logger.ERROR)


class Engine:
    """Plans and their weights on a GPU. Any number of runners share one."""

    def __init__(self, gpu: Gpu, members: Mapping[str, bytes], holds_plugins: bool) -> None:
        trt = tensorrt()
        gpu.activate()
        if holds_plugins:
            register()
        self.gpu, self._runtime = gpu, trt.Runtime(trt_logger())
        self.plans: dict[int, Any] = {}
        self.configs: dict[int, Any] = {}
        self.kernels: dict[int, Any] = {}
        for batch in sorted(int(name.split(".")[0]) for name in members if name.endswith(".plan")):
            plan = self._runtime.deserialize_cuda_engine(members[f"{batch}.plan"])
            if plan is None:
                raise EngineError(
                    f"TensorRT {trt.__version__} cannot load the engine on {gpu.name}"
                )
            config = plan.create_runtime_config()
            strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
            config.set_execution_context_allocation_strategy(strategy)
            if hasattr(config, "create_runtime_cache"):  # TensorRT-RTX compiles at first use
                self.kernels[batch] = config.create_runtime_cache()
                if compiled := members.get(f"{batch}.kernels"):
                    self.kernels[batch].deserialize(compiled)
                config.set_runtime_cache(self.kernels[batch])
            self.plans[batch], self.configs[batch] = plan, config


class GpuRunner:
    """A stream with its own memory. Runners work side by side; each takes one batch at a time."""

    def __init__(self, engine: Engine, heads: Sequence[Head]) -> None:
        trt = tensorrt()
        engine.gpu.activate()
        self.engine, self.batches, self.stream = engine, list(engine.plans), cuda.Stream()
        largest = engine.plans[self.batches[-1]]
        names = [largest.get_tensor_name(i) for i in range(largest.num_io_tensors)]
        tensors = {
            n: cuda.empty(
                tuple(largest.get_tensor_shape(n)), trt.nptype(largest.get_tensor_dtype(n))
            )
            for n in names
        }
        needs = (plan.device_memory_size_v2 for plan in engine.plans.values())
        self._scratch = cuda.empty((max(needs),), np.uint8)
        self._contexts = {}
        for batch, plan in engine.plans.items():
            context = self._contexts[batch] = plan.create_execution_context(engine.configs[batch])
            if context is None:
                raise EngineError(f"TensorRT cannot start the engine on {engine.gpu.name}")
            context.set_device_memory(self._scratch.address, self._scratch.nbytes)
            for name, tensor in tensors.items():
                context.set_tensor_address(name, tensor.address)

        (image,) = (n for n in names if largest.get_tensor_mode(n) == trt.TensorIOMode.INPUT)
        self.input = tensors.pop(image)
        cuda.call("cuMemsetD8Async", self.input.address, 0, self.input.nbytes, self.stream.handle)
        self._raw = [tensors[name] for name in sorted(tensors) if ROWS not in name]
        last = any(CHANNELS_LAST in name for name in tensors)
        self._layers = [head.layer.to_channels_last() if last else head.layer for head in heads]
        self.rows = [tensors[name] for name in sorted(tensors) if ROWS in name]
        # An engine that ends at its raw heads has YoloLayer launched behind it.
        self._behind = [] if self.rows else self._layers
        for layer, head in zip(self._behind, self._raw, strict=False):
            self.rows.append(cuda.empty(tuple(layer.result_shape(head.shape)), np.float32))
        self._graphs: dict[int, cuda.Graph] = {}

    def enqueue(self, batch: int) -> None:
        """From the first `batch` pictures of `input` to their `rows`."""
        if not self._contexts[batch].execute_async_v3(self.stream.handle):
            raise EngineError("TensorRT could not run the engine; its log has the reason")
        for layer, head, rows in zip(self._behind, self._raw, self.rows, strict=False):
            layer.enqueue([head.first(batch)], rows.first(batch), 0, self.stream.handle)

    def graph(self, batch: int) -> cuda.Graph:
        if batch not in self._graphs:
            self._graphs[batch] = self.stream.capture(partial(self.enqueue, batch))
        return self._graphs[batch]

    def run(self, images: np.ndarray) -> np.ndarray:
        """N x channels x height x width in 0..1 to N x rows x (5 + classes), laid end to end."""
        self.engine.gpu.activate()
        images = np.ascontiguousarray(images, self.input.dtype)
        graph = self.graph(next(batch for batch in self.batches if batch >= len(images)))
        self.stream.copy(self.input.address, images.ctypes.data, images.nbytes)
        graph.launch()
        return np.stack([self.download_rows(slot) for slot in range(len(images))])

    def download_input(self, slot: int) -> np.ndarray:
        return self.stream.download(self.input[slot])

    def download_rows(self, slot: int) -> np.ndarray:
        return np.concatenate([self.stream.download(rows[slot]).ravel() for rows in self.rows])

    def raw(self, images: np.ndarray) -> list[np.ndarray]:
        """The model's own outputs, before they are turned into rows."""
        self.run(images)
        outputs = [self.stream.download(t.first(len(images))).astype("f4") for t in self._raw]
        for index, layer in enumerate(self._layers):
            if layer.channelsLast:
                outputs[index] = outputs[index][..., : layer.channels].transpose(0, 3, 1, 2)
        return outputs
