"""Chooses between TensorRT and the CPU."""

from dataclasses import dataclass
from typing import Literal

from yoloserve.plugins import cuda
from yoloserve.plugins.errors import CudaError, Error
from yoloserve.plugins.trt import tensorrt

from ..errors import EngineError
from ..options import BackendName


@dataclass(frozen=True)
class Backend:
    reason: str
    gpus: tuple[cuda.Gpu, ...] = ()

    @property
    def name(self) -> Literal["tensorrt", "cpu"]:
        return "tensorrt" if self.gpus else "cpu"


def choose_backend(wanted: BackendName) -> Backend:
    if wanted == "cpu":
        return Backend("as asked")
    try:
        version = tensorrt().__version__
        if not (gpus := cuda.gpus()):
            raise CudaError("the driver shows no GPU")
    except Error as error:
        if wanted == "auto":
            return Backend(str(error))
        raise EngineError(
            f"the backend tensorrt needs a GPU, but {error}. See `yoloserve doctor`, "
            "or use --backend cpu."
        ) from error
    return Backend(f"found {len(gpus)} x {gpus[0].name} and TensorRT {version}", tuple(gpus))
