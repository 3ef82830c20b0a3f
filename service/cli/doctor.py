import sys
from collections.abc import Callable
from importlib.metadata import version

from yoloserve.engines.backends.choice import LEAST_CAPABILITY, TITLES, choose_backend
from yoloserve.engines.backends.fused.requirements import triton_version
from yoloserve.engines.backends.tensorrt.probe import takes_plugins
from yoloserve.engines.cores import available_cores
from yoloserve.engines.storage import cache_dir
from yoloserve.plugins import cuda
from yoloserve.plugins.cuda.compiler import compile_cubin
from yoloserve.plugins.errors import CudaError, Error
from yoloserve.plugins.layers.layer import FLOAT16
from yoloserve.plugins.layers.mish import Mish
from yoloserve.plugins.trt import tensorrt

from ..extras import install_command
from ..pipeline.gpu import nvdec
from ..pipeline.gpu.nvjpeg import Backend, NoJpegHardware, NvJpeg, require_library
from . import common

EXTRAS = f"{install_command('tensorrt')}, for a data-centre GPU; [rtx] for an RTX GPU"
ANY_EXTRA = "needs any of the extras fused, tensorrt and rtx"


def _driver() -> str:
    try:
        major, minor = divmod(cuda.driver_version(), 1000)
    except OSError:
        raise CudaError("no NVIDIA driver (libcuda.so.1) was found") from None
    if major < 13:
        raise CudaError(f"for CUDA {major}, which is too old")
    return f"for CUDA {major}.{minor // 10}"


def _gpus() -> str:
    return ". ".join(f"{gpu}, {gpu.memory >> 30} GiB{_remarks(gpu)}" for gpu in cuda.gpus())


def _remarks(gpu: cuda.Gpu) -> str:
    remarks = [
        "too old for {}, which needs {}.{}".format(TITLES[name], *least)
        for name, least in LEAST_CAPABILITY.items()
        if gpu.capability < least
    ]
    if not gpu.has_memory_pools:
        remarks.append("no memory pools, so new sizes of pictures take longer to find room")
    if gpu.tensor_memory:
        remarks.append(f"fused leaves out tiles of over {gpu.tensor_memory} tensor-memory columns")
    return "".join(f"; {remark}" for remark in remarks)


def _serve() -> str:
    if sys.platform != "linux":
        raise Error("serve needs Linux")
    return f"Ray {version('ray')}"


def _tensorrt() -> str:
    trt = tensorrt()
    return f"{trt.__name__} {trt.__version__}, {'with' if takes_plugins() else 'without'} plugins"


def _fused() -> str:
    return f"Triton {triton_version()}"


def _compiler() -> str:
    compile_cubin(Mish.source, FLOAT16, (7, 5))
    return "NVRTC compiles our kernels"


def _decoder() -> str:
    require_library()
    gpus = choose_backend("auto").gpus
    if not gpus:
        return "nvJPEG"
    gpus[0].activate()
    try:
        NvJpeg(Backend.HARDWARE).close()
    except NoJpegHardware:
        return "nvJPEG in software, as this GPU has no JPEG hardware"
    return "nvJPEG, with this GPU's JPEG hardware"


def _video() -> str:
    _driver()
    return f"NVDEC, through PyNvVideoCodec {nvdec.library().__version__}"


CHECKS: dict[str, tuple[Callable[[], str], str]] = {
    "serve": (_serve, "use `docker compose up cpu`, or WSL 2 on Windows"),
    "driver": (_driver, "for a GPU, install NVIDIA driver 580 or later"),
    "GPU": (_gpus, "check nvidia-smi; a container needs --gpus all"),
    "fused": (_fused, f"{install_command('fused')}, for compute capability 8.0 or more"),
    "TensorRT": (_tensorrt, EXTRAS),
    "compiler": (_compiler, ANY_EXTRA),
    "decoder": (_decoder, ANY_EXTRA),
    "video": (_video, f"{ANY_EXTRA}, the driver, and in a container the capability `video`"),
}


def doctor() -> None:
    """Say what is here of driver, GPU, backends and decoder, and what to install."""
    cpu = f"{available_cores()} cores, ONNX Runtime {version('onnxruntime')}"
    rows = [("yoloserve", "ok", version("yoloserve")), ("CPU", "ok", cpu)]
    for name, (check, advice) in CHECKS.items():
        try:
            rows.append((name, "ok", check()))
        except (Error, ImportError, RuntimeError) as error:
            rows += [(name, "missing", str(error).partition(";")[0]), ("", "", f"-> {advice}")]
    backend = choose_backend("auto")
    rows += [("cache", "", str(cache_dir())), ("backend", "", backend.name)]
    rows += [("", "", f"-> {backend.reason}")]
    common.print_table(["part", "state", "details"], rows)
