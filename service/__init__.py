"""Images in, detections out. What is listed here is the package's public Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .detector import Detector
    from .results import Box, Detection, Result

__all__ = ["Box", "Detection", "Detector", "Result"]


def __getattr__(name: str) -> Any:
    """Imports each name at its first use, as that takes up to a second.

    The proxy would wait for it at each change of replicas, and a command could not catch Ctrl-C.
    """
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(".detector" if name == "Detector" else ".results", __name__)
    return getattr(module, name)
