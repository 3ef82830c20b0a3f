"""The table of commands, and what all of them do first and last."""

import logging
import sys
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

from yoloserve.plugins.errors import Error

from ..imaging.decode import silence_decoders
from ..logs import start_logging

# Each one's module and function.
COMMANDS = {
    "serve": ("serve", "serve"),
    "detect": ("detect", "detect"),
    "track": ("track", "track"),
    "export": ("convert", "export"),
    "build": ("convert", "build"),
    "bench": ("bench", "bench"),
    "doctor": ("doctor", "doctor"),
    "eval": ("evaluate", "evaluate"),
}


def make_app(wanted: str = "") -> typer.Typer:
    """With only the `wanted` command, if that is one. The others would take time to import."""
    app = typer.Typer(
        help="Serve YOLO detectors, with their own frameworks' answers.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        module, function = COMMANDS[name]
        app.command(name)(getattr(import_module(f".{module}", __package__), function))
    return app


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"yoloserve {version('yoloserve')}")
        raise typer.Exit


def _options(
    show_version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
        ),
    ] = False,
) -> None:
    """The options that come before a command. Their callbacks do the work."""


def run(app: typer.Typer) -> None:
    start_logging()
    silence_decoders()
    try:
        app(prog_name="yoloserve")
    except (Error, OSError) as error:
        logging.getLogger(__name__).error("%s", error)
        sys.exit(1)
