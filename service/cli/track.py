import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

from rich import progress
from typer import Argument, Option

from yoloserve.engines.cores import available_cores
from yoloserve.engines.terminal import stderr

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
from ..video.addresses import is_address
from ..video.frames import FrameResult, one_for_each_track
from ..video.overlay import Overlay
from ..video.reader import Video
from ..video.recorder import Recorder
from ..video.regions import FORMS, SETTINGS_FORM, parse_regions
from ..video.scene import Scene
from ..video.sources import open_source
from ..video.tracking import Show, Tracking
from ..video.writer import VideoWriter, check_suffix
from . import common, kinds, signals
from .command_line import hide_arguments
from .counts import Summary
from .saver import STDIN, Saver, Target

POLYGON = "NAME=x1,y1,x2,y2,x3,y3"
Tracked = tuple[Show | None, FrameResult]  # a picture, and what is in it


def track(
    source: Annotated[
        str, Argument(help="A video file, an address such as rtsp://..., or a webcam's number.")
    ],
    line: Annotated[
        list[str] | None,
        Option(
            metavar=FORMS["line"],
            help=f"Count what crosses it. In pixels; repeatable. {SETTINGS_FORM}",
        ),
    ] = None,
    zone: Annotated[
        list[str] | None,
        Option(metavar=POLYGON, help="Count what is in this polygon. Otherwise as --line."),
    ] = None,
    anchor: Annotated[
        str, Option(metavar="centre|feet", help="The point of a box that lines and zones go by.")
    ] = "centre",
    mask: Annotated[
        list[str] | None,
        Option(metavar=POLYGON, help="Detect nothing in this polygon. Repeatable."),
    ] = None,
    privacy_mask: Annotated[
        list[str] | None,
        Option(metavar=POLYGON, help="A mask that is also blacked out in the saved video."),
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
    family: common.FamilyOption = None,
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
    overwrite: common.OverwriteOption = False,
) -> None:
    """Track objects in a video, and count them at lines and in zones. Ctrl-C ends it early."""
    if is_address(source):
        hide_arguments([source])
    regions = parse_regions(line, zone, mask, privacy_mask, anchor)
    if save:
        check_suffix(save)
    settings = Settings.given(
        model=model and [model],
        cfg=cfg,
        names=names,
        size=size,
        family=family,
        backend=backend,
        precision=precision,
        calibration=calibration,
        min_agreement=min_agreement,
    )
    settings, _ = common.with_first_model(settings)
    loaded = common.model_of(settings)
    labels = loaded.labels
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
    video_target = Target("--save", save, kinds.our_video) if save else None
    mot_target = Target("--save-mot", save_mot) if save_mot else None

    with ExitStack() as stack:
        saver = stack.enter_context(Saver(overwrite))
        saver.protect_model(loaded, settings)
        saver.protect([STDIN if source == "-" else Path(source), Path(tls_verify)])
        for target in filter(None, [video_target, mot_target]):
            saver.check(target)
        pipeline = common.pipeline_of(settings, loaded)
        stack.callback(pipeline.close)  # Python aborts if it ends while the network is running
        # A camera is opened after the model, or its frames would pile up while an engine is built.
        video = open_source(source, settings.max_pixels, tls_verify)
        tracked = Tracking(pipeline, video, scene, pictures=bool(save)).run()
        first = next(tracked)  # no file is replaced before it is known that there will be results

        stack.enter_context(signals.deferred())
        rest = stack.enter_context(closing(signals.until_stopped(tracked)))
        summary = Summary(regions)
        if not json:
            stack.callback(summary.print)  # after a signal or a file's bad end too
        advance = stack.enter_context(_progress(video, hidden=json and sys.stdout.isatty()))

        def reported() -> Iterator[Tracked]:
            for picture, result in chain([first], rest):
                summary.add(result)
                if json:
                    common.print_json(result.to_json())
                    sys.stdout.buffer.flush()
                yield picture, result
                advance()

        _save(reported(), video, Overlay(scene), saver, video_target, mot_target)


def _save(
    frames: Iterator[Tracked],
    video: Video,
    overlay: Overlay,
    saver: Saver,
    video_target: Target | None,
    mot_target: Target | None,
) -> None:
    """If the frames end in an error, the files keep what came before it. If writing fails, not."""
    bad_end = None
    with ExitStack() as files:
        scratch = video_target and files.enter_context(saver.scratch(video_target))
        writer = scratch and files.enter_context(
            VideoWriter(scratch, video.rate, video.pixel_aspect)
        )
        recorder = writer and files.enter_context(Recorder(writer, overlay, available_cores()))
        mot = mot_target and files.enter_context(saver.open(mot_target))
        while True:
            try:
                show, result = next(frames)
            except StopIteration:
                break
            except Exception as error:
                bad_end = error
                break
            if mot:
                mot.write("".join(_mot_rows(result)).encode())
            if recorder and show:
                recorder.add(show, result)
    if bad_end:
        raise bad_end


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
