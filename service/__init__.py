"""Images in, detections out. What is listed here is the package's public Python interface."""

from typing import TYPE_CHECKING

from .results import Box, Detection, Result

if TYPE_CHECKING:
    from .detector import Detector

__all__ = ["Box", "Detection", "Detector", "Result"]


def __getattr__(name: str) -> "type[Detector]":
    """Its imports take a second, which the proxy would wait at each change of replicas."""
    if name != "Detector":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .detector import Detector

    return Detector
