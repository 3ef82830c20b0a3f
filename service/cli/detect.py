import logging
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import orjson
import typer
from typer import Argument, Option

from ..errors import BadOption
from ..evaluation.datasets import coco_results, darknet_labels
from ..imaging.folders import images_in
from ..logs import printable
from ..query import CONFIDENCE, IOU, MAX_DETECTIONS, OVERLAP, Query, class_numbers
from ..results import ImageResult
from ..settings import Settings
from . import common
from .files import detect_files

log = logging.getLogger(__name__)


def detect(
    images: Annotated[list[Path], Argument(help="Image files, and folders of them.")],
    model: common.ModelOption = None,
    cfg: common.CfgOption = None,
    names: common.NamesOption = None,
    size: common.SizeOption = None,
    backend: common.BackendOption = None,
    precision: common.PrecisionOption = None,
    calibration: common.CalibrationOption = None,
    min_agreement: common.MinAgreementOption = None,
    confidence: common.ConfidenceOption = CONFIDENCE,
    iou: common.IouOption = IOU,
    classes: Annotated[str | None, Option(help="Labels or numbers, with commas between.")] = None,
    max_detections: Annotated[int, Option(help="For each image.")] = MAX_DETECTIONS,
    tile: Annotated[
        int | None, Option(help="Also detect in tiles of this side, in pixels.")
    ] = None,
    overlap: Annotated[float, Option(help="Between tiles, as a share of their side.")] = OVERLAP,
    json: common.JsonOption = False,
    save: Annotated[
        Path | None, Option(metavar="DIR", help="Write the pictures with their boxes here.")
    ] = None,
    save_labels: Annotated[
        Path | None, Option(metavar="DIR", help="Write Darknet label files here. None is replaced.")
    ] = None,
    save_coco: Annotated[
        Path | None, Option(metavar="FILE", help="Write the detections as COCO results.")
    ] = None,
) -> None:
    """Detect in images. It carries on past a bad file, and then ends with status 1."""
    files = _list_files(images)
    paths = [path for path, _ in files]
    pictures = _targets(files, save, ".jpg") if save else []
    if clash := {p.resolve() for p in pictures} & {p.resolve() for p in paths}:
        raise BadOption(f"--save would overwrite {min(clash)}; choose another folder")
    label_files = _targets(files, save_labels, ".txt") if save_labels else []
    settings, _ = common.with_first_model(
        Settings.given(
            model=model and [model],
            cfg=cfg,
            names=names,
            size=size,
            backend=backend,
            precision=precision,
            calibration=calibration,
            min_agreement=min_agreement,
        )
    )
    pipeline = common.pipeline_of(settings)
    labels = pipeline.model.labels
    query = Query(confidence, iou, max_detections, class_numbers(classes, labels), tile, overlap)

    replies: list[dict[str, Any]] = []
    results: dict[Path, ImageResult] = {}
    for index, (path, data, found) in enumerate(detect_files(pipeline, paths, query)):
        name = printable(str(files[index][1]))
        if not isinstance(found, ImageResult):
            log.error("%s: %s", path, found)
            replies.append({"name": name, "error": str(found)})
            continue
        replies.append(found.to_json(name, labels))
        results[path] = found
        if pictures:
            drawn = pipeline.draw(data, found.to_result(labels).detections)
            _write(pictures[index], drawn.result())
        if label_files and label_files[index].exists():
            log.warning("keeping %s, which exists already", label_files[index])
        elif label_files:
            _write(label_files[index], darknet_labels(found).encode())
    if save_coco:
        _write(save_coco, orjson.dumps(coco_results(paths, results, labels)))

    if json:
        common.print_json({"model": pipeline.model.name, "images": replies})
    else:
        common.print_table(
            ["image", "label", ">confidence", ">x1", ">y1", ">x2", ">y2"],
            (row for reply in replies for row in _rows(reply)),
        )
    if any("error" in reply for reply in replies):
        raise typer.Exit(1)


def _list_files(sources: list[Path]) -> list[tuple[Path, Path]]:
    """Each file with its name: the path below the folder that was given, or else its last part."""
    files = []
    for source in sources:
        if not source.is_dir():
            files.append((source, Path(source.name)))
        elif found := images_in(source):
            files += [(path, path.relative_to(source)) for path in found]
        else:
            raise BadOption(f"the folder {source} holds no images")
    return files


def _targets(files: list[tuple[Path, Path]], folder: Path, suffix: str) -> list[Path]:
    """A file in `folder` for each image. Names that would meet get a number."""
    targets: dict[Path, None] = {}
    for _, name in files:
        tried = (f"{name.stem}-{number}" if number > 1 else name.stem for number in count(1))
        paths = (folder / name.parent / (stem + suffix) for stem in tried)
        targets[next(path for path in paths if path not in targets)] = None
    return list(targets)


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def _rows(reply: dict[str, Any]) -> list[list[object]]:
    rows = [
        [reply["name"], d["label"], f"{d['confidence']:.2f}", *map(round, d["box"].values())]
        for d in reply.get("detections", ())
    ]
    return rows or [[reply["name"], "(unreadable)" if "error" in reply else "(nothing)"]]
