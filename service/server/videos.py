"""The uploaded videos that a replica is tracking: how many it takes on, and a thread for each."""

import asyncio
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager

import orjson

from ..errors import Busy
from ..pipeline.pipeline import Pipeline
from ..video.scene import Scene
from ..video.sources import open_upload
from ..video.tracking import Tracking

MOST_VIDEOS = 8
LARGEST_VIDEOS = 2  # their files add up to at most this many bodies of the largest size


class Videos:
    """A video stays for minutes, so its file has a budget apart from that of the images' bodies.

    Only the event loop uses this, which is why its counts need no lock.
    """

    def __init__(self, largest: int) -> None:
        self.running = 0
        self._free_bytes = LARGEST_VIDEOS * largest

    @contextmanager
    def admit(self, size: int) -> Iterator[None]:
        if self.running == MOST_VIDEOS or size > self._free_bytes:
            raise Busy("the server is busy with other videos; try again shortly")
        self.running += 1
        self._free_bytes -= size
        try:
            yield
        finally:
            self.running -= 1
            self._free_bytes += size


class VideoJob:
    """Gives an upload's frames as lines of JSON. It works no faster than they are asked for."""

    def __init__(self, pipeline: Pipeline, data: bytes, scene: Scene, max_pixels: int) -> None:
        self._thread = ThreadPoolExecutor(1, "upload")
        self._lines = self._track(pipeline, data, scene, max_pixels)
        self._tracking: Tracking | None = None
        self._is_closed = False

    async def next_line(self) -> bytes:
        """Empty after the last."""
        return await asyncio.wrap_future(self._thread.submit(next, self._lines, b""))

    def close(self) -> None:
        """Returns at once. The frames under way are dropped, and then the thread ends."""
        self._is_closed = True
        if self._tracking:
            self._tracking.cancel()
        self._thread.submit(self._lines.close)
        self._thread.shutdown(wait=False)

    def _track(
        self, pipeline: Pipeline, data: bytes, scene: Scene, max_pixels: int
    ) -> Generator[bytes, None, None]:
        with closing(open_upload(data, max_pixels)) as video:
            self._tracking = Tracking(pipeline, video, scene)
            if self._is_closed:
                raise CancelledError
            with closing(self._tracking.run()) as frames:
                for _, result in frames:
                    yield orjson.dumps(result.to_json(), option=orjson.OPT_APPEND_NEWLINE)
