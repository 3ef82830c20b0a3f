from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from typing import Any, Protocol

import numpy as np

from yoloserve.engines.model import Model

from ..query import Query
from ..results import Detection, ImageResult


class AnyPipeline(Protocol):
    """A `Pipeline`, or the stand-in for one that is in another process."""

    model: Model
    images_ahead: int  # how many images keep its device busy

    def submit(
        self, image: bytes | np.ndarray, query: Query, request: Hashable | None = None
    ) -> Future[ImageResult]: ...

    def draw(self, data: bytes, detections: Sequence[Detection]) -> Future[bytes]: ...

    def describe(self) -> dict[str, Any]: ...

    def check_health(self, patience: float) -> None: ...

    def close(self) -> None: ...
