"""Chooses between our own kernels, TensorRT and the CPU."""

import logging
from dataclasses import dataclass
from typing import Literal

from yoloserve.plugins import cuda
from yoloserve.plugins.errors import CudaError, Error
from yoloserve.plugins.trt import tensorrt

from ..errors import EngineError, FusedFailed, UnsupportedModel
from ..fallbacks import Fallbacks
from ..loaders.engine_file import own_recipe
from ..model import Model
from ..options import BackendName, GpuBackend, Options
from .fused.planner import plan_model
from .fused.requirements import check_capability, triton_version

log = logging.getLogger(__name__)

# The compute capabilities on which `python -m tools.peers` has shown fused to be the faster.
FUSED_IS_FASTER = {(9, 0)}


@dataclass(frozen=True)
class Backend:
    name: Literal["fused", "tensorrt", "cpu"]
    reason: str
    gpus: tuple[cuda.Gpu, ...] = ()
    alternative: "Backend | None" = None  # under `auto`, for a model that this one does not suit

    def for_model(self, model: Model, options: Options) -> "Backend":
        """This backend, or its alternative. Raises if one that was asked for cannot run it."""
        other, recipe = self.alternative, own_recipe(model)
        reason = _unsuited_to_fused(model, options) if self.name == "fused" else ""
        if other is None:
            if reason:
                raise UnsupportedModel(f"{model.name}: {reason}. Use --backend tensorrt or cpu.")
            return self
        if not reason and recipe and recipe.backend == other.name:
            is_overruled = other.name == "fused" and _unsuited_to_fused(model, options)
            reason = "" if is_overruled else "its file was built for that"
        if not reason:
            return self
        level = logging.INFO if other.gpus else logging.WARNING
        log.log(level, "%s: backend %s, as %s", model.name, other.name, reason)
        return Backend(other.name, reason, other.gpus)

    def after_failure(self, error: FusedFailed, fallbacks: Fallbacks) -> "Backend":
        """TensorRT, if `auto` has that too. Otherwise it raises."""
        if not (self.alternative and self.alternative.gpus):
            raise EngineError(f"{error}. Use --backend tensorrt or cpu.") from None
        fallbacks.report("fused_failed", f"TensorRT takes over, after this failure: {error}")
        return self.alternative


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
        return Backend("fused", reason, fused.gpus, alternative=trt)
    reason = f"{trt.reason}; fused is installed too, but has not been measured on this kind of GPU"
    return Backend("tensorrt", reason, trt.gpus, alternative=fused)


def _gpu_backend(name: GpuBackend) -> Backend:
    gpus = tuple(cuda.gpus())
    if not gpus:
        raise CudaError("the driver shows no GPU")
    if name == "fused":
        compiler = f"Triton {triton_version()}"
        for gpu in gpus:
            check_capability(gpu.capability)
    else:
        compiler = f"TensorRT {tensorrt().__version__}"
    return Backend(name, f"found {len(gpus)} x {gpus[0].name} and {compiler}", gpus)


def _unsuited_to_fused(model: Model, options: Options) -> str:
    """Why the fused backend cannot run it, or nothing."""
    recipe = own_recipe(model)
    if not model.int8 and (options.precision or (recipe and recipe.precision)) == "fp32":
        return "the fused backend has no FP32"
    if options.plugins == "all":
        return "--plugins all is for TensorRT"
    if not model.heads:  # every other model is Darknet's, whose layers it all has
        try:
            plan_model(model)
        except UnsupportedModel as error:
            return str(error)
    return ""
