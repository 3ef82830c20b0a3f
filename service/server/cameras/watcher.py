"""With --watch, the member that reads the models' files follows the cameras file too."""

import asyncio
import logging
from pathlib import Path

import psutil

from ...errors import BadOption, Unavailable
from ...settings import Settings
from ...video.cameras.config import CameraConfig, check_against_models, configured_cameras
from ..causes import cause_of
from ..hub.messages import HUB, Call, Identity, ModelPlan
from ..models import Models
from ..rollout.watcher import Watcher, stamp

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.5


async def follow_cameras_file(
    file: Path, member: Identity, settings: Settings, models: Models, call: Call
) -> None:
    """A bad file changes nothing. It is tried again when the models change, which it may await."""
    watcher, labels, error = Watcher([]), None, None
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        if (plan := models.plan).reader != member.name or not plan.serving:
            labels = None
            continue
        if plan.labels != labels:
            watcher, labels = Watcher([]), plan.labels
            watcher.add([file])
        if not await asyncio.to_thread(watcher.is_due):
            continue
        try:
            cameras, fault = await asyncio.to_thread(_read, file, settings, plan), None
        except Exception as refusal:
            cameras, fault = None, cause_of(refusal)
            watcher.retry_later()
        if await asyncio.to_thread(stamp, file) != watcher.stamps[file]:
            continue  # it is being written again
        if fault and fault != error:
            log.error("the cameras stay as they are: %s", fault)
        error = fault
        try:
            await call(HUB, "set_cameras", member.launch, cameras, error)
        except Unavailable:  # a hub that does not know its cameras yet
            labels = None  # so the file is read again


def _read(file: Path, settings: Settings, plan: ModelPlan) -> dict[str, CameraConfig]:
    if _is_being_written(file):  # its first half may be valid, and end within a host's name
        raise BadOption(f"{file} may be half saved, as a program still has it open for writing")
    cameras = configured_cameras(settings.model_copy(update={"cameras": file}))
    check_against_models(cameras.values(), plan.labels)
    return cameras


def _is_being_written(file: Path) -> bool:
    """By a process whose files this one may list."""
    path = str(file.resolve())
    opened = (one.info["open_files"] or () for one in psutil.process_iter(["open_files"]))
    return any(one.path == path and one.mode != "r" for files in opened for one in files)
