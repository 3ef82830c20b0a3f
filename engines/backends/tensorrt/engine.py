"""A model's TensorRT plans, one for each batch size, loaded on a GPU."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from yoloserve.plugins import register
from yoloserve.plugins.cuda import Gpu
from yoloserve.plugins.errors import Error, OutOfGpuMemory
from yoloserve.plugins.trt import is_rtx, tensorrt

from ...errors import EngineError
from ...model import Outputs

LITTLE_MEMORY = 1 << 30  # more than TensorRT takes for itself, beside a plan's weights


@cache
def trt_logger() -> Any:
    return tensorrt().Logger(tensorrt().Logger.ERROR)


def trt_failure(gpu: Gpu, action: str, needed_bytes: int = 0) -> Error:
    """TensorRT answers None or False whatever went wrong, so the free memory has to tell."""
    message = f"TensorRT {tensorrt().__version__} cannot {action} on {gpu.name}"
    if (free := gpu.free_memory()) < needed_bytes + LITTLE_MEMORY:
        return OutOfGpuMemory(f"{message}, which is out of memory ({free >> 20} MiB are free)")
    return EngineError(f"{message}; its log has the reason")


@dataclass(frozen=True)
class Plan:
    engine: Any  # ICudaEngine
    config: Any  # IRuntimeConfig
    compiled: Any  # the kernels that TensorRT-RTX compiles at first use; None for standard TensorRT


class Engine:
    """Any number of runners share one. Its weights are freed when the last of them is closed."""

    def __init__(
        self, gpu: Gpu, members: Mapping[str, bytes], outputs: Outputs, *, holds_plugins: bool
    ) -> None:
        """`members` are those of an `.engine` file, such as `8.plan` and `8.kernels`."""
        gpu.activate()
        if holds_plugins:
            register()
        self.gpu = gpu
        self.outputs = outputs
        self._runtime = tensorrt().Runtime(trt_logger())
        self.plans: dict[int, Plan] = {}
        sizes = (int(name.removesuffix(".plan")) for name in members if name.endswith(".plan"))
        for size in sorted(sizes):
            self.plans[size] = self._load(members[f"{size}.plan"], members.get(f"{size}.kernels"))

    def _load(self, plan: bytes, kernels: bytes | None) -> Plan:
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise trt_failure(self.gpu, "load the engine", needed_bytes=len(plan))
        config = engine.create_runtime_config()
        strategy = tensorrt().ExecutionContextAllocationStrategy.USER_MANAGED
        config.set_execution_context_allocation_strategy(strategy)
        if not is_rtx():
            return Plan(engine, config, compiled=None)
        compiled = config.create_runtime_cache()
        if kernels:
            compiled.deserialize(kernels)
        config.set_runtime_cache(compiled)
        return Plan(engine, config, compiled)

    def compiled_kernels(self, batch: int) -> bytes | None:
        """What TensorRT-RTX has compiled for a plan so far, which spares the next start that."""
        compiled = self.plans[batch].compiled
        return None if compiled is None else bytes(compiled.serialize())

    def __del__(self) -> None:
        self.plans = {}  # TensorRT wants its engines destroyed before their runtime
