import logging
import os
import weakref
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, cast, get_args, overload

import numpy as np

from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import BackendName, Options, Precision

from .errors import BadOption
from .imaging.given import AnyImage
from .pipeline.lists import detect_images, is_one_image
from .pipeline.local import LocalPipeline
from .query import CONFIDENCE, IOU, MAX_DETECTIONS, OVERLAP, Query, class_confidences, class_numbers
from .results import Result
from .video.frames import FrameResult
from .video.reader import Video
from .video.regions import Given, parse_regions
from .video.scene import Scene
from .video.sources import Source, open_source
from .video.supplied import TimedPictures
from .video.tls import TlsVerify
from .video.tracking import Show, Tracking

log = logging.getLogger(__name__)


class _Default(str):
    """Equal to its text, and yet told apart from the same text given by a caller."""


_DEFAULT_PRECISION = cast(Precision, _Default("fp16"))


def _sides(size: int | tuple[int, int] | None) -> tuple[int, int] | None:
    if size is None:
        return None
    sides = np.asarray(size)
    if sides.shape not in ((), (2,)) or sides.dtype.kind not in "iu":
        raise BadOption(f"size is {size!r}; it must be a number of pixels, or (width, height)")
    width, height = np.broadcast_to(sides, 2).tolist()
    return width, height


class Detector:
    """A model, ready to detect in this process. It may be called from many threads at once.

    `model` is a known name, or a `.cfg`, `.weights`, `.onnx` or `.engine` file. Give `cfg` and
    `names`, a `.names` or `.data` file, if they are not where Darknet keeps them. `size` is a side,
    or a width and height, to run a cfg or a dynamic ONNX file at. `family` is only for an ONNX file
    that does not show its own. The `precision` fp16 is for a GPU, and the CPU takes it for fp32. If
    none is given, an `.engine` file keeps its own. int8 needs `calibration`, a folder of ordinary
    pictures, and is refused if its detections agree with fp32's less than `min_agreement`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "yolov4-tiny",
        *,
        cfg: str | os.PathLike[str] | None = None,
        names: str | os.PathLike[str] | None = None,
        size: int | tuple[int, int] | None = None,
        family: str | None = None,
        backend: BackendName = "auto",
        precision: Precision = _DEFAULT_PRECISION,
        calibration: str | os.PathLike[str] | None = None,
        min_agreement: float | None = None,
    ) -> None:
        if backend not in get_args(BackendName) or precision not in get_args(Precision):
            raise BadOption(
                "backend is auto, fused, tensorrt or cpu, and precision is fp16, fp32 or int8"
            )
        if min_agreement is not None and not 0 <= min_agreement <= 1:
            raise BadOption(f"min_agreement is {min_agreement}; it must be from 0 to 1")
        chosen = choose_backend(backend)
        log.info("backend %s: %s", chosen.name, chosen.reason)
        names_file, cfg_file = (Path(file) if file else None for file in (names, cfg))
        loaded = load_model(os.fspath(model), names_file, _sides(size), cfg_file, family)
        options = Options(
            precision=None if precision is _DEFAULT_PRECISION else precision,
            calibration=Path(calibration) if calibration else None,
            min_agreement=min_agreement,
        )
        self._pipeline = LocalPipeline(loaded, chosen, options)
        self._finalizer = weakref.finalize(self, self._pipeline.close)

    @property
    def labels(self) -> tuple[str, ...]:
        return self._pipeline.model.labels

    @overload
    def detect(self, image: AnyImage, **options: Any) -> Result: ...

    @overload
    def detect(self, image: Iterable[AnyImage], **options: Any) -> list[Result]: ...

    def detect(  # type: ignore[misc]  # the overloads do not repeat the options
        self,
        image: AnyImage | Iterable[AnyImage],
        *,
        confidence: float = CONFIDENCE,
        iou: float = IOU,
        classes: Iterable[str | int] | None = None,
        max_detections: int | None = MAX_DETECTIONS,
        tile: int | None = None,
        overlap: float = OVERLAP,
        agnostic: bool = False,
        class_confidence: Mapping[Any, float] | str | None = None,
    ) -> Result | list[Result]:
        """Detect in a file, its bytes, a Pillow image, or a BGR or grey array as OpenCV has it.

        Any iterable of those, or an N x H x W x 3 array, is batched, and gives a list of results.
        Raises ValueError for a bad image or option, and OSError for a file that cannot be read.
        """
        query = Query(
            confidence=confidence,
            iou=iou,
            max_detections=max_detections,
            classes=class_numbers(classes, self.labels),
            tile=tile,
            overlap=overlap,
            agnostic=agnostic,
            class_confidence=class_confidences(class_confidence, self.labels),
        )
        if is_one_image(image):
            return detect_images(self._pipeline, [cast(AnyImage, image)], query, is_list=False)[0]
        return detect_images(self._pipeline, cast(Iterable[AnyImage], image), query)

    def track(
        self,
        source: Source | TimedPictures,
        *,
        lines: Given = None,
        zones: Given = None,
        anchor: str = "centre",
        masks: Given = None,
        privacy_masks: Given = None,
        pictures: bool = False,
        confidence: float = CONFIDENCE,
        iou: float = IOU,
        classes: Iterable[str | int] | None = None,
        max_detections: int | None = MAX_DETECTIONS,
        tile: int | None = None,
        overlap: float = OVERLAP,
        agnostic: bool = False,
        class_confidence: str | Mapping[Any, float] | None = None,
        tls_verify: TlsVerify = True,
    ) -> Generator[FrameResult, None, None]:
        """Yield a result for each frame of a file, a file's bytes, an address or a webcam's number.

        The source may also be any iterable of `(seconds, picture)`, with arrays or Pillow images.
        With `pictures`, each result has its frame's `picture`, with the privacy masks blacked out.

        `lines`, `zones` and both kinds of masks are in pixels, as `{"door": (x1, y1, x2, y2)}`. A
        line or zone with settings is `{"points": ..., "anchor": "feet", "classes": ["person"]}`.
        Raises ValueError for a bad video or option, and OSError for a source that cannot be
        reached. A file that is cut short yields its good frames first.

        An address's certificate must be one that the system trusts. `tls_verify` may name a file
        of others, such as a camera's self-signed one, or be False to check none.
        """
        query = Query(
            confidence=confidence,
            iou=iou,
            max_detections=max_detections,
            classes=class_numbers(classes, self.labels),
            tile=tile,
            overlap=overlap,
            agnostic=agnostic,
            class_confidence=class_confidences(class_confidence, self.labels),
        )
        regions = parse_regions(lines, zones, masks, privacy_masks, anchor)
        scene = Scene(self.labels, query, regions)
        if isinstance(source, Iterable) and not isinstance(source, str | bytes):
            frames: Video | TimedPictures = source
        else:
            frames = open_source(source, tls_verify=tls_verify)
        return self._results(Tracking(self._pipeline, frames, scene, pictures=pictures).run())

    def _results(
        self, frames: Generator[tuple[Show | None, FrameResult], None, None]
    ) -> Generator[FrameResult, None, None]:
        """As a method, it keeps the detector open for as long as it is in use."""
        with closing(frames):
            for show, result in frames:
                yield replace(result, picture=show()) if show else result

    def close(self) -> None:
        """End the detector's threads, and free its memory on the CPU and the GPU."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
