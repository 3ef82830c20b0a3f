"""What a message tells a user to run when an optional dependency is missing."""

import shlex
import sys


def install_command(extra: str) -> str:
    """It needs no clone, as pip takes the extra from the copy that is installed.

    It names this Python, since another's pip would seek yoloserve on PyPI, where we have none.
    """
    return shlex.join([sys.executable, "-m", "pip", "install", f"yoloserve[{extra}]"])
