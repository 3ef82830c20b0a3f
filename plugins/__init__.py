"""Five layers, each a CUDA kernel, a TensorRT plugin and a standard-ONNX equivalent."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .trt import register

__all__ = ["register"]


def __getattr__(name: str) -> Any:
    """Imports `register` at its first use, as ONNX and NumPy are slow to load.

    The proxy needs only `errors`, and it starts anew at each change of replicas.
    """
    if name != "register":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .trt import register

    return register
