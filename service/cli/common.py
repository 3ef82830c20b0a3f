"""Options and steps that several commands share."""

import atexit
import logging
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import orjson
from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Option

from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.errors import DownloadError
from yoloserve.engines.loaders import downloads
from yoloserve.engines.loaders.families.recognition import FAMILIES
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.model import Model
from yoloserve.engines.options import BackendName, Plugins, Precision
from yoloserve.engines.terminal import stderr

from ..logs import printable
from ..pipeline.local import LocalPipeline
from ..settings import Preprocess, Settings

log = logging.getLogger(__name__)

DEFAULT_MODEL, STAND_IN = "yolov4-tiny", "codes"

MODEL_HELP = "A known name, a .cfg or .weights file, or an .onnx or .engine file."
ModelOption = Annotated[str | None, Option("--model", help=MODEL_HELP, show_default=DEFAULT_MODEL)]
CfgOption = Annotated[
    Path | None, Option(help="The cfg of each .weights file, or ONNX file of raw heads.")
]
NamesOption = Annotated[Path | None, Option(help="A file with one label a line, or a .data file.")]
SizeOption = Annotated[
    str | None, Option(metavar="WxH", help="The input size of a cfg, or of a dynamic ONNX file.")
]
FamilyOption = Annotated[
    str | None,
    Option(
        metavar="NAME", help=f"Only for an ONNX file that leaves it open: {', '.join(FAMILIES)}."
    ),
]
BackendOption = Annotated[BackendName | None, Option(help="Where to run.", show_default="auto")]
PrecisionOption = Annotated[
    Precision | None, Option(help="fp16 and fp32 are for a GPU.", show_default="fp16")
]
CalibrationOption = Annotated[
    Path | None, Option(metavar="DIR", help="For int8: 50 or more ordinary pictures.")
]
MinAgreementOption = Annotated[
    float | None,
    Option(
        help="For int8: how far it must agree with fp32. 0 checks nothing.",
        show_default="0.8 to 0.97, by the model",
    ),
]
PluginsOption = Annotated[
    Plugins | None, Option(help="Which layers run as plugins.", show_default="auto")
]
PreprocessOption = Annotated[
    Preprocess | None, Option(help="Where JPEGs are decoded and resized.", show_default="auto")
]
MaxBatchOption = Annotated[int | None, Option(help="The largest batch on a GPU.")]
ConfidenceOption = Annotated[float, Option(help="Keep scores above this.")]
IouOption = Annotated[float, Option(help="Drop a box that overlaps a better one by more.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
OverwriteOption = Annotated[
    bool,
    Option(
        "--overwrite",
        help="Replace files that may be someone's labels. Inputs and originals never are.",
    ),
]

errors = stderr


def with_first_model(settings: Settings) -> tuple[Settings, str | None]:
    """With no model named, the default; or, failing that, the built-in one and a notice."""
    if settings.model:
        return settings, None
    try:
        downloads.fetch(DEFAULT_MODEL)
    except DownloadError as error:
        notice = (
            f"Using the built-in model {STAND_IN}, which finds only QR codes, barcodes and ArUco "
            f"markers, because {DEFAULT_MODEL} could not be downloaded. For COCO's 80 classes, "
            f"run again with a network, or with --model and your own .cfg file."
        )
        log.warning("%s", error)
        log.warning("%s", notice)
        return settings.model_copy(update={"model": [STAND_IN]}), notice
    return settings.model_copy(update={"model": [DEFAULT_MODEL]}), None


def model_of(settings: Settings) -> Model:
    return load_model(
        (settings.model or [DEFAULT_MODEL])[0],
        settings.names,
        settings.input_size,
        settings.cfg,
        settings.family,
    )


def pipeline_of(settings: Settings, model: Model | None = None) -> LocalPipeline:
    """`model` is that of the settings, if it has been opened already."""
    backend = choose_backend(settings.backend)
    log.info("backend %s: %s", backend.name, backend.reason)
    model, pixels = model or model_of(settings), settings.max_pixels
    with errors.status("Preparing the model"):
        pipeline = LocalPipeline(
            model, backend, settings.options, preprocess=settings.preprocess, max_pixels=pixels
        )
    # Python aborts if it ends while a network is running, as after Ctrl-C or a closed pipe.
    atexit.register(pipeline.close)
    return pipeline


def print_json(body: object) -> None:
    sys.stdout.buffer.write(orjson.dumps(body, option=orjson.OPT_APPEND_NEWLINE))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Cells are plain text. A column whose title starts with `>` is set to the right."""
    table = Table(box=None, pad_edge=False)
    for title in columns:
        side = "right" if title.startswith(">") else "left"
        table.add_column(Text(printable(title.lstrip(">"))), justify=side, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
