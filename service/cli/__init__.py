"""The command line. Results go to standard output; logs and progress go to standard error.

The commands take a second to import. That waits until `main` has taken care of Ctrl-C.
"""

import gc
import os
import signal
import sys

INTERRUPTED = 130  # the status that shells and Typer give for Ctrl-C


def main() -> None:
    # A KeyboardInterrupt will not do here: an extension module that is loading may lose it, or turn
    # it into an ImportError. There is nothing to clean up yet.
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, lambda number, frame: os._exit(INTERRUPTED))
    # What the imports make stays until the end, so to search it for garbage only takes time.
    gc.disable()
    from .commands import make_app, run

    app = make_app("".join(sys.argv[1:2]))
    gc.freeze()
    gc.enable()
    try:
        signal.signal(signal.SIGINT, handler)
        run(app)
    except KeyboardInterrupt:  # Typer catches only those that come while a command runs
        sys.exit(INTERRUPTED)


def __getattr__(name: str) -> object:
    if name != "app":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .commands import make_app

    return make_app()
