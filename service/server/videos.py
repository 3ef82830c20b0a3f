"""The uploaded videos that a replica is tracking: how many it takes on, and a thread for each."""

import asyncio
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import orjson

from ..errors import Busy, Unavailable
from ..pipeline.pipeline import Pipeline
from ..video.scene import Scene
from ..video.sources import open_upload
from ..video.tracking import Tracking

MOST_VIDEOS = 8
LARGEST_VIDEOS = 2  # their files add up to at most this many bodies of the largest size
# Serve kills a replica 60 s after it began to stop it, and a reply would end with no error line.
DRAIN_SECONDS = 50


class Videos:
    """A video stays for minutes, so its file has a budget apart from that of the images' bodies."""

    def __init__(self, largest: int) -> None:
        self.running = 0
        self.must_end = False
        self._free_bytes = LARGEST_VIDEOS * largest
        self._lock = threading.Lock()  # a video's own thread may give its place back

    @contextmanager
    def admit(self, size: int) -> Iterator[None]:
        with self._lock:
            if self.running == MOST_VIDEOS or size > self._free_bytes:
                raise Busy("the server is busy with other videos; try again shortly")
            self.running += 1
            self._free_bytes -= size
        try:
            yield
        finally:
            with self._lock:
                self.running -= 1
                self._free_bytes += size

    async def end_before_stop(self, is_draining: Callable[[], bool]) -> None:
        """Once the replica is draining, its videos have DRAIN_SECONDS to finish."""
        while not is_draining():
            await asyncio.sleep(0.5)
        await asyncio.sleep(DRAIN_SECONDS)
        self.must_end = True


class VideoJob:
    """Gives an upload's frames as lines of JSON. It works no faster than they are asked for."""

    def __init__(
        self, videos: Videos, pipeline: Pipeline, data: bytes, scene: Scene, max_pixels: int
    ) -> None:
        """Takes a place among `videos`, or raises Busy."""
        self._videos = videos
        self._place = ExitStack()
        self._place.enter_context(videos.admit(len(data)))
        self._thread = ThreadPoolExecutor(1, "upload")
        self._lines = self._track(pipeline, data, scene, max_pixels)
        self._step: Future[bytes] | None = None
        self._tracking: Tracking | None = None
        self._cancelled = threading.Event()

    async def next_line(self) -> bytes:
        """Empty after the last."""
        if self._videos.must_end:
            raise Unavailable("the replica is stopping before the video's end; send it again")
        self._step = self._thread.submit(next, self._lines, b"")
        return await asyncio.wrap_future(self._step)

    def close(self) -> None:
        """Returns at once. The place is kept until the thread has stopped decoding."""
        self._cancelled.set()
        if self._tracking:
            self._tracking.cancel()
        self._thread.submit(self._lines.close)
        self._thread.shutdown(wait=False)
        if self._step:
            self._step.add_done_callback(lambda _: self._place.close())
        else:
            self._place.close()

    def _track(
        self, pipeline: Pipeline, data: bytes, scene: Scene, max_pixels: int
    ) -> Generator[bytes, None, None]:
        with closing(open_upload(data, max_pixels, self._cancelled)) as video:
            self._tracking = Tracking(pipeline, video, scene, lambda: self._videos.running)
            with closing(self._tracking.run()) as frames:
                for _, result in frames:
                    yield orjson.dumps(result.to_json(), option=orjson.OPT_APPEND_NEWLINE)
