import os
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated

from rich import progress
from typer import Argument, Exit, Option

from yoloserve.engines.cores import available_cores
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
from ..tuning import tune_process
from ..video.addresses import is_address
from ..video.frames import FrameResult
from ..video.reader import Video
from ..video.regions import FORMS, SETTINGS_FORM, parse_regions
from ..video.scene import Scene
from ..video.sources import open_source
from ..video.tracking import Show, Tracking
from ..video.writer import check_suffix
from . import common, kinds, signals
from .command_line import hide_arguments
from .counts import Summary
from .pools import RayAddressOption, open_pool
from .saver import STDIN, Saver, Target
from .track_files import TrackFiles
from .track_many import ManyVideos
from .track_task import TrackEach

POLYGON = "NAME=x1,y1,x2,y2,x3,y3"
Tracked = tuple[Show | None, FrameResult]  # a picture, and what is in it


def track(
    sources: Annotated[
        list[str],
        Argument(
            help="Video files and folders. Or an address such as rtsp://..., or a webcam's number."
        ),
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
        Path | None,
        Option(
            metavar="OUT.mp4",
            help="Write the video with its tracks and counts. For several, name a folder.",
        ),
    ] = None,
    save_mot: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write the tracks in MOTChallenge's text form. Or a folder, as above.",
        ),
    ] = None,
    overwrite: common.OverwriteOption = False,
    ray_address: RayAddressOption = None,
) -> None:
    """Track objects in videos, and count them at lines and in zones. Ctrl-C ends it early."""
    if addresses := list(filter(is_address, sources)):
        hide_arguments(addresses)
    regions = parse_regions(line, zone, mask, privacy_mask, anchor)
    source, many = sources[0], None
    if len(sources) > 1 or os.path.isdir(source):
        many = ManyVideos(sources, save, save_mot)
    elif ray_address:
        raise BadOption(
            "--ray-address spreads a folder or several files; leave it out for one video"
        )
    elif save:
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
    scene = Scene(labels, query, regions)  # which checks the regions' classes

    with Saver(overwrite) as saver:
        saver.protect_model(loaded, settings)
        if many:
            many.check(saver)
            work = TrackEach(query, regions, settings.max_pixels, json, len(many.paths))
            with open_pool(
                settings, ray_address, TrackEach.__module__, many.paths, len(many.paths), many=2
            ) as pool:
                pool.load(settings, loaded)
                if not many.track(pool, work, saver, is_remote=bool(ray_address)):
                    raise Exit(1)
            return
        saver.protect([STDIN if source == "-" else Path(source), Path(tls_verify)])
        video_target = Target("--save", save, kinds.our_video) if save else None
        mot_target = Target("--save-mot", save_mot) if save_mot else None
        for target in filter(None, [video_target, mot_target]):
            saver.check(target)
        # Python aborts if it ends while the network is running.
        with closing(common.pipeline_of(settings, loaded)) as pipeline:
            if pipeline.device.is_gpu and sys.platform == "linux":
                tune_process()
            # A camera is opened after the model, or its frames would pile up during a build.
            video = open_source(source, settings.max_pixels, tls_verify)
            tracked = Tracking(pipeline, video, scene, pictures=bool(save)).run()
            with _reported(tracked, video, Summary(regions), json) as frames:
                _save(frames, video, scene, saver, video_target, mot_target)


@contextmanager
def _reported(
    tracked: Generator[Tracked, None, None], video: Video, summary: Summary, json: bool
) -> Iterator[Iterator[Tracked]]:
    """The frames until a signal comes, each printed or counted on its way."""
    with ExitStack() as stack:
        first = next(tracked)  # no file is replaced before it is known that there will be results
        stack.enter_context(signals.deferred())
        if video.is_stored:  # it is never silent, which spares each frame a change of threads
            rest = signals.while_running(stack.enter_context(closing(tracked)))
        else:
            rest = stack.enter_context(closing(signals.until_stopped(tracked)))
        if not json:
            stack.callback(summary.print)  # after a signal or a file's bad end too
        advance = stack.enter_context(_progress(video, hidden=json and sys.stdout.isatty()))

        def frames() -> Iterator[Tracked]:
            for show, result in chain([first], rest):
                summary.add(result)
                if json:
                    common.print_json(result.to_json())
                    sys.stdout.buffer.flush()
                yield show, result
                advance()

        yield frames()


def _save(
    frames: Iterator[Tracked],
    video: Video,
    scene: Scene,
    saver: Saver,
    video_target: Target | None,
    mot_target: Target | None,
) -> None:
    """If the frames end in an error, the files keep what came before it. If writing fails, not."""
    bad_end = None
    with ExitStack() as stack:
        drawn = video_target and stack.enter_context(saver.scratch(video_target))
        mot = mot_target and stack.enter_context(saver.open(mot_target))
        files = stack.enter_context(TrackFiles(video, scene, drawn, mot, available_cores()))
        while True:
            try:
                show, result = next(frames)
            except StopIteration:
                break
            except Exception as error:
                bad_end = error
                break
            files.add(show, result)
    if bad_end:
        raise bad_end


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
