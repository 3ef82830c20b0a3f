"""What `track` writes for one video: `--save` and `--save-mot`."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, Self

from ..video.frames import FrameResult, one_for_each_track
from ..video.overlay import Overlay
from ..video.reader import Video
from ..video.recorder import Recorder
from ..video.scene import Scene
from ..video.tracking import Show
from ..video.writer import VideoWriter


class TrackFiles:
    """Make it once the video has given a frame, and so the shape of its pixels."""

    def __init__(
        self, video: Video, scene: Scene, drawn: Path | None, mot: BinaryIO | None, cores: int
    ) -> None:
        self._mot, self._opened, self._recorder = mot, ExitStack(), None
        if drawn:
            writer = VideoWriter(drawn, video.rate, video.pixel_aspect, cores)
            recorder = Recorder(self._opened.enter_context(writer), Overlay(scene), cores)
            self._recorder = self._opened.enter_context(recorder)

    def add(self, show: Show | None, result: FrameResult) -> None:
        if self._mot:
            self._mot.write("".join(_mot_rows(result)).encode())
        if self._recorder and show:
            self._recorder.add(show, result)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._opened.__exit__(*exception)


def _mot_rows(result: FrameResult) -> Iterator[str]:
    """frame, id, left, top, width, height, confidence, and three columns that are for 3D."""
    for found in one_for_each_track(result.detections):
        if found.track_id is not None:
            box = found.box
            place = f"{box.x1:.2f},{box.y1:.2f},{box.x2 - box.x1:.2f},{box.y2 - box.y1:.2f}"
            yield f"{result.frame},{found.track_id},{place},{found.confidence:.4f},-1,-1,-1\n"
