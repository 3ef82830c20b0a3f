import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

from rich import progress
from typer import Argument, Option

from yoloserve.engines.terminal import stderr

from ..errors import BadOption
from ..query import (
    CONFIDENCE,
    IOU,
    MAX_DETECTIONS,
    OVERLAP,
    Query,
    class_confidences,
    class_numbers,
)
from ..settings import Settings
from ..video.frames import FrameResult, one_for_each_track
from ..video.overlay import Overlay
from ..video.reader import Video
from ..video.regions import FORMS, parse_regions
from ..video.scene import Scene
from ..video.sources import open_source
from ..video.tracking import Tracking
from ..video.writer import VideoWriter, check_suffix
from . import common
from .counts import Summary


def track(
    source: Annotated[
        str, Argument(help="A video file, an address such as rtsp://..., or a webcam's number.")
    ],
    line: Annotated[
        list[str] | None,
        Option(metavar=FORMS["line"], help="Count what crosses it. In pixels; repeatable."),
    ] = None,
    zone: Annotated[
        list[str] | None,
        Option(metavar="NAME=x1,y1,x2,y2,x3,y3", help="Count what is in this polygon. Repeatable."),
    ] = None,
    tls_verify: Annotated[
        str,
        Option(
            metavar="FILE|false",
            help="Trust this certificate at an address, such as a self-signed one. Or check none.",
            show_default="the system's",
        ),
    ] = "true",
    model: common.ModelOption = None,
    cfg: common.CfgOption = None,
    names: common.NamesOption = None,
    size: common.SizeOption = None,
    backend: common.BackendOption = None,
    precision: common.PrecisionOption = None,
    calibration: common.CalibrationOption = None,
    min_agreement: common.MinAgreementOption = None,
    confidence: common.ConfidenceOption = CONFIDENCE,
    class_confidence: Annotated[
        str | None, Option(help="Thresholds by class: person:0.6,car:0.4")
    ] = None,
    iou: common.IouOption = IOU,
    agnostic: Annotated[bool, Option("--agnostic", help="NMS across classes.")] = False,
    classes: Annotated[str | None, Option(help="Labels or numbers, with commas between.")] = None,
    max_detections: Annotated[int, Option(help="For each frame.")] = MAX_DETECTIONS,
    tile: Annotated[
        int | None, Option(help="Also detect in tiles of this side, in pixels.")
    ] = None,
    overlap: Annotated[float, Option(help="Between tiles, as a share of their side.")] = OVERLAP,
    json: Annotated[bool, Option("--json", help="Print a line of JSON for each frame.")] = False,
    save: Annotated[
        Path | None, Option(metavar="OUT.mp4", help="Write the video with its tracks and counts.")
    ] = None,
    save_mot: Annotated[
        Path | None, Option(metavar="FILE", help="Write the tracks in MOTChallenge's text form.")
    ] = None,
) -> None:
    """Track objects in a video, and count them at lines and in zones. Ctrl-C ends it early."""
    regions = parse_regions(line, zone)
    _check_targets(Path(source), save, save_mot)
    settings = Settings.given(
        model=model and [model],
        cfg=cfg,
        names=names,
        size=size,
        backend=backend,
        precision=precision,
        calibration=calibration,
        min_agreement=min_agreement,
    )
    pipeline = common.pipeline_of(common.with_first_model(settings)[0])
    labels = pipeline.model.labels
    query = Query(
        confidence=confidence,
        iou=iou,
        max_detections=max_detections,
        classes=class_numbers(classes, labels),
        tile=tile,
        overlap=overlap,
        agnostic=agnostic,
        class_confidence=class_confidences(class_confidence, labels),
    )
    scene = Scene(labels, query, regions)
    # A camera is opened after the model, or its frames would pile up while an engine is built.
    video = open_source(source, round(settings.max_megapixels * 1e6), tls_verify)
    overlay, summary = Overlay(scene), Summary(regions)

    with ExitStack() as stack:
        stack.callback(pipeline.close)  # Python aborts if it ends while the network is running
        frames = stack.enter_context(closing(Tracking(pipeline, video, scene).run()))
        first = next(frames)  # no file is replaced before it is known that there will be results
        if not json:
            stack.callback(summary.print)  # after Ctrl-C or a file's bad end too
        writer = save and stack.enter_context(VideoWriter(save, video.rate, video.pixel_aspect))
        mot = save_mot and stack.enter_context(_created(save_mot).open("w", encoding="ascii"))
        advance = stack.enter_context(_progress(video, hidden=json and sys.stdout.isatty()))
        for picture, result in chain([first], frames):
            summary.add(result)
            if json:
                common.print_json(result.to_json())
                sys.stdout.buffer.flush()
            if mot:
                mot.writelines(_mot_rows(result))
            if writer:
                overlay.follow(result)
                overlay.draw(picture, result)
                writer.write(picture, result.time)
            advance()


def _check_targets(source: Path, save: Path | None, save_mot: Path | None) -> None:
    if save:
        check_suffix(save)
    if save and save_mot and save.resolve() == save_mot.resolve():
        raise BadOption(f"--save and --save-mot are both {save}; give each its own file")
    for option, target in (("--save", save), ("--save-mot", save_mot)):
        if target and target.exists() and os.path.exists(source) and target.samefile(source):
            raise BadOption(f"{option} would overwrite the video itself; choose another file")


def _created(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _mot_rows(result: FrameResult) -> Iterator[str]:
    """frame, id, left, top, width, height, confidence, and three columns that are for 3D."""
    for found in one_for_each_track(result.detections):
        if found.track_id is not None:
            box = found.box
            place = f"{box.x1:.2f},{box.y1:.2f},{box.x2 - box.x1:.2f},{box.y2 - box.y1:.2f}"
            yield f"{result.frame},{found.track_id},{place},{found.confidence:.4f},-1,-1,-1\n"


@contextmanager
def _progress(video: Video, hidden: bool) -> Iterator[Callable[[], None]]:
    columns = (
        progress.TextColumn("Tracking"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("frames"),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    # Rich would send what is printed meanwhile to its own console, which is standard error.
    with progress.Progress(
        *columns, console=stderr, disable=hidden, redirect_stdout=False, refresh_per_second=4
    ) as bar:
        task = bar.add_task("", total=video.expected_frames)
        yield partial(bar.advance, task)
        bar.update(task, total=bar.tasks[0].completed)  # the header's figure may be an estimate
