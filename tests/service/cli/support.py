"""Runs a command in this process, which spares the second that its imports take."""

import json
import logging
from dataclasses import dataclass

from typer.testing import CliRunner

from yoloserve.plugins.errors import Error
from yoloserve.service.cli import app


@dataclass
class Done:
    status: int
    stdout: str
    log: str  # with the error that ended it, if one did

    @property
    def json(self):
        assert self.stdout, self.log
        return json.loads(self.stdout)


def invoke(*arguments):
    lines, logger = [], logging.getLogger("yoloserve")
    handler, level = logging.Handler(), logger.level
    handler.emit = lambda record: lines.append(f"{record.levelname.lower()}: {record.getMessage()}")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        result = CliRunner().invoke(
            app, list(map(str, arguments)), env={"YOLOSERVE_BACKEND": "cpu"}
        )
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    if isinstance(result.exception, Error | OSError):
        lines.append(f"error: {result.exception}")
    elif not isinstance(result.exception, SystemExit | None):
        raise result.exception
    return Done(result.exit_code, result.stdout, "\n".join(lines))
