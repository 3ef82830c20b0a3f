"""Chooses between our own kernels, TensorRT and the CPU."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from yoloserve.plugins import cuda
from yoloserve.plugins.errors import CudaError, Error
from yoloserve.plugins.trt import tensorrt

from ..errors import BackendFailed, EngineError, UnsupportedModel
from ..fallbacks import Fallbacks
from ..loaders.engine_file import own_recipe
from ..model import Model
from ..options import BackendName, GpuBackend, Options
from .fused.planner import plan_model
from .fused.requirements import triton_version

log = logging.getLogger(__name__)

# The compute capabilities on which `python -m tools.peers` has shown fused to be the faster.
FUSED_IS_FASTER = {(9, 0)}
# The fused kernels need asynchronous copies to shared memory. CUDA 13 itself starts at 7.5.
LEAST_CAPABILITY = {"fused": (8, 0), "tensorrt": (7, 5)}
TITLES = {"fused": "the fused backend", "tensorrt": "TensorRT"}

T = TypeVar("T")


@dataclass(frozen=True)
class Backend:
    name: Literal["fused", "tensorrt", "cpu"]
    reason: str
    gpus: tuple[cuda.Gpu, ...] = ()  # only those that it can run on
    alternative: "Backend | None" = None  # under `auto`, for a model that this one does not suit

    def for_model(self, model: Model, options: Options) -> "Backend":
        """This backend, or its alternative. Raises if one that was asked for cannot run it."""
        other, recipe = self.alternative, own_recipe(model)
        names = (self.name, other and other.name)
        unsuited = _unsuited_to_fused(model, options) if "fused" in names else ""
        if unsuited and self.name != "fused":
            return replace(self, alternative=None)
        if unsuited:
            if other is None:
                raise UnsupportedModel(f"{model.name}: {unsuited}. Use --backend tensorrt or cpu.")
            chosen = replace(other, reason=unsuited)
        elif other and recipe and recipe.backend == other.name:
            spare = replace(self, alternative=None)
            chosen = replace(other, reason="its file was built for that", alternative=spare)
        else:
            return self
        level = logging.INFO if chosen.gpus else logging.WARNING
        log.log(level, "%s: backend %s, as %s", model.name, chosen.name, chosen.reason)
        return chosen

    def with_failover(self, work: Callable[["Backend"], T], fallbacks: Fallbacks) -> T:
        """Call `work` with this GPU backend, and if that fails, with the other that `auto` has."""
        try:
            return work(self)
        except BackendFailed as error:
            other = self.alternative
            if not (other and other.gpus):
                raise EngineError(
                    f"{error}. See `yoloserve doctor`, or try another --backend, such as cpu."
                ) from None
            reason = f"{TITLES[other.name]} takes over, after this failure: {error}"
            fallbacks.report("fused_failed" if self.name == "fused" else "tensorrt_failed", reason)
        return other.with_failover(work, fallbacks)


def choose_backend(wanted: BackendName) -> Backend:
    if wanted == "cpu":
        return Backend("cpu", "as asked")
    if wanted != "auto":
        try:
            return _gpu_backend(wanted)
        except Error as error:
            raise EngineError(
                f"the backend {wanted} needs a GPU, but {error}. See `yoloserve doctor`, "
                "or use --backend cpu."
            ) from error

    usable: dict[GpuBackend, Backend] = {}
    obstacles: list[str] = []
    for name in ("fused", "tensorrt"):
        try:
            usable[name] = _gpu_backend(name)
        except Error as error:
            obstacles.append(str(error))
    cpu = Backend("cpu", "; ".join(dict.fromkeys(obstacles)))
    if "fused" not in usable:
        return usable.get("tensorrt", cpu)
    fused, trt = usable["fused"], usable.get("tensorrt")
    if trt is None:
        return Backend("fused", fused.reason, fused.gpus, alternative=cpu)
    if fused.gpus[0].capability in FUSED_IS_FASTER:
        reason = f"{fused.reason}; on this kind of GPU it was measured faster than TensorRT"
        return Backend("fused", reason, fused.gpus, alternative=replace(trt, gpus=fused.gpus))
    reason = f"{trt.reason}; fused is installed too, but has not been measured on this kind of GPU"
    return Backend("tensorrt", reason, trt.gpus, alternative=fused)


def visible_ids(gpus: Iterable[cuda.Gpu]) -> list[str]:
    """What CUDA_VISIBLE_DEVICES calls them."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [visible.split(",")[gpu.index] if visible else str(gpu.index) for gpu in gpus]


def _gpu_backend(name: GpuBackend) -> Backend:
    gpus = tuple(cuda.gpus())
    if not gpus:
        raise CudaError("the driver shows no GPU")
    usable = tuple(gpu for gpu in gpus if gpu.capability >= LEAST_CAPABILITY[name])
    left_out = ", ".join(dict.fromkeys(str(gpu) for gpu in gpus if gpu not in usable))
    need = "{} needs {}.{}".format(TITLES[name], *LEAST_CAPABILITY[name])
    if not usable:
        raise CudaError(f"{left_out} is too old: {need}")
    is_fused = name == "fused"
    compiler = f"Triton {triton_version()}" if is_fused else f"TensorRT {tensorrt().__version__}"
    kinds = Counter(gpu.name for gpu in usable)
    reason = (
        f"found {', '.join(f'{count} x {kind}' for kind, count in kinds.items())} and {compiler}"
    )
    return Backend(
        name, f"{reason}; left out {left_out}, as {need}" if left_out else reason, usable
    )


def _unsuited_to_fused(model: Model, options: Options) -> str:
    """Why the fused backend cannot run it, or nothing."""
    recipe = own_recipe(model)
    if not model.int8 and (options.precision or (recipe and recipe.precision)) == "fp32":
        return "the fused backend has no FP32"
    if options.plugins == "all":
        return "--plugins all is for TensorRT"
    if model.family != "darknet":  # it has all of Darknet's layers, and planning takes a while
        try:
            plan_model(model)
        except UnsupportedModel as error:
            return str(error)
    return ""
