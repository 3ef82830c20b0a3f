"""A model's TensorRT plans, one for each batch size, loaded on a GPU."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from yoloserve.plugins import register
from yoloserve.plugins.cuda import Gpu
from yoloserve.plugins.trt import is_rtx, tensorrt

from ...errors import EngineError


@cache
def trt_logger() -> Any:
    return tensorrt().Logger(tensorrt().Logger.ERROR)


@dataclass(frozen=True)
class Plan:
    engine: Any  # ICudaEngine
    config: Any  # IRuntimeConfig
    compiled: Any  # the kernels that TensorRT-RTX compiles at first use; None for standard TensorRT


class Engine:
    """Any number of runners share one. Its weights are freed when the last of them is closed."""

    def __init__(self, gpu: Gpu, members: Mapping[str, bytes], holds_plugins: bool) -> None:
        """`members` are those of an `.engine` file, such as `8.plan` and `8.kernels`."""
        gpu.activate()
        if holds_plugins:
            register()
        self.gpu = gpu
        self._runtime = tensorrt().Runtime(trt_logger())
        sizes = (int(name.removesuffix(".plan")) for name in members if name.endswith(".plan"))
        self.plans = {
            size: self._load(members[f"{size}.plan"], members.get(f"{size}.kernels"))
            for size in sorted(sizes)
        }

    def _load(self, plan: bytes, kernels: bytes | None) -> Plan:
        trt = tensorrt()
        engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise EngineError(
                f"TensorRT {trt.__version__} cannot load the engine on {self.gpu.name}"
            )
        config = engine.create_runtime_config()
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        config.set_execution_context_allocation_strategy(strategy)
        if not is_rtx():
            return Plan(engine, config, compiled=None)
        compiled = config.create_runtime_cache()
        if kernels:
            compiled.deserialize(kernels)
        config.set_runtime_cache(compiled)
        return Plan(engine, config, compiled)

    def __del__(self) -> None:
        self.plans = {}  # TensorRT wants its engines destroyed before their runtime
