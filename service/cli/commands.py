"""The table of commands, and what all of them do first and last."""

import logging
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from yoloserve.plugins.errors import Error

from ..imaging.decode import silence_decoders
from ..logs import start_logging
from .bench import bench
from .convert import build, export
from .detect import detect
from .doctor import doctor
from .evaluate import evaluate
from .serve import serve
from .track import track

app = typer.Typer(
    help="Serve YOLO detectors, with their own frameworks' answers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (serve, detect, track, export, build, bench, doctor):
    app.command()(command)
app.command("eval")(evaluate)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"yoloserve {version('yoloserve')}")
        raise typer.Exit


@app.callback()
def _options(
    show_version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """The options that come before a command. Their callbacks do the work."""


def run() -> None:
    start_logging()
    silence_decoders()
    try:
        app(prog_name="yoloserve")
    except (Error, OSError) as error:
        logging.getLogger(__name__).error("%s", error)
        sys.exit(1)
