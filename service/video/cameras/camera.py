"""Keeps one camera connected, and sends its newest frames through a pipeline."""

import atexit
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from yoloserve.plugins.errors import Error

from ...errors import BadOption, NotFound, TooLarge, Unsupported
from ...pipeline.gpu.frame import GpuFrame
from ...pipeline.pipeline import Pipeline
from ...results import ImageResult
from ..frames import FrameResult
from ..pictures import Picture, as_array
from .alerts import Alert
from .config import CameraConfig
from .frame import Frame
from .observer import Observer, Preview
from .rate import RateLimit
from .status import Status
from .stream import GpuStream, Stream, poll_seconds, resizes_on_gpu

log = logging.getLogger(__name__)

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 5.0  # seconds between attempts to connect
EXIT_SECONDS = 2
NEW_SOURCE = "its address, transport or tls_verify has been changed"
# The frames that came while FFmpeg studied the stream are handed over all at once. So for this long
# each frame waits its turn, and is not dropped for a newer one.
CATCH_UP_SECONDS = 0.5
AHEAD_ON_GPU = 4  # a frame waits for a batch, which may take longer than the next does to come

_under_way: set[Future[ImageResult]] = set()  # of all cameras, which share the process's cores
# NumPy gives up the interpreter's lock in each of a tracker's many short steps. Cameras that
# tracked side by side would hand it to and fro, which takes as long as the tracking does.
_tracking = threading.Lock()


@dataclass(slots=True)
class _Submitted:
    frame: Frame
    number: int
    picture: Picture
    future: Future[ImageResult]


class Camera:
    """A thread that runs until `stop`. It calls `on_result` with each frame's, in order."""

    def __init__(
        self,
        config: CameraConfig,
        find_pipeline: Callable[[str], Pipeline],
        on_result: Callable[[FrameResult], None],
        carried_over: Status,
        on_alert: Callable[[Alert], None] = lambda _: None,
        on_down: Callable[[Status], None] = lambda _: None,
    ) -> None:
        self._on_alert, self._on_down = on_alert, on_down
        self.config, self._find_pipeline, self._on_result = config, find_pipeline, on_result
        self._wanted = config
        self._observer = Observer(config, carried_over)
        self._newest: Frame | None = None  # waits for room in the pipeline, or for its successor
        self._submitted: deque[_Submitted] = deque()
        self._news, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"camera-{config.name}", daemon=True)
        # A thread that is inside NVDEC's library when Python ends would abort the process.
        atexit.register(self._stop_and_wait)
        self._thread.start()

    @property
    def status(self) -> Status:
        status, patience = self._observer.status, self.config.patience
        if status.state == "live" and self._observer.idle_seconds > patience:
            return status.not_live("down", f"there has been no frame for {patience} s")
        return status.copy()

    def preview(self, boxes: bool, width: int | None) -> Preview | None:
        return self._observer.preview(boxes, width)

    def reconfigure(self, config: CameraConfig) -> None:
        """It becomes `config` between two frames. Only another source needs a new connection."""
        if config != self._wanted:
            self._wanted = config
            self._news.set()

    def stop(self) -> None:
        self._stopped.set()
        self._news.set()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _stop_and_wait(self) -> None:
        self.stop()
        self.join(EXIT_SECONDS)

    def _pipeline(self) -> Pipeline:
        """It is looked up each time, as --watch may have replaced it."""
        return self._find_pipeline(self.config.options.model)

    def _run(self) -> None:
        self._keep_connected()
        atexit.unregister(self._stop_and_wait)

    def _keep_connected(self) -> None:
        pause = FIRST_PAUSE
        while not self._stopped.is_set():
            self._take_config(self._wanted)
            began = time.monotonic()
            if (cause := self._try_connection()) is None or self._stopped.is_set():
                continue
            if cause != self._observer.status.error:
                log.warning("camera %s is down, and will be retried: %s", self.config.name, cause)
            self._observer.status = self._observer.status.not_live("down", cause)
            self._on_down(self._observer.status)
            if time.monotonic() - began > LONGEST_PAUSE:
                pause = FIRST_PAUSE
            self._pause(pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    def _pause(self, seconds: float) -> None:
        """New settings end it early."""
        end = time.monotonic() + seconds
        self._news.clear()
        while self._wanted is self.config and not self._stopped.is_set():
            if not self._news.wait(end - time.monotonic()):
                return
            self._news.clear()

    def _take_config(self, wanted: CameraConfig) -> None:
        if wanted is self.config:
            return
        while self._submitted:  # by the settings that they were detected with
            self._finish(self._submitted.popleft())
        if wanted.source != self.config.source:  # its tracks have ended with the connection
            self._observer.status = self._observer.status.not_live("connecting", NEW_SOURCE)
            self._on_down(self._observer.status)
        if last := self._observer.reconfigure(wanted):
            self._on_result(last)
        self.config = wanted

    def _has_model(self, config: CameraConfig) -> bool:
        try:
            self._find_pipeline(config.options.model)
        except NotFound:  # this process has yet to load it
            return False
        return True

    def _try_connection(self) -> str | None:
        """Returns why it has failed, or None if it was meant to end."""
        stream = GpuStream(self.config, self._pipeline, self._news.set).start()
        try:
            return self._follow(stream)
        except TooLarge as error:
            return f"{error}. Use a smaller stream, or raise --max-megapixels"
        except Error as error:  # the model is gone, lacks a class, or has failed
            return f"cannot detect: {error}"
        except Exception:
            log.exception("camera %s has failed", self.config.name)
            return "an internal error; the server's log has the details"
        finally:
            self._keep_newest(None)
            self._end_tracks()
            stream.close()

    def _follow(self, stream: Stream) -> str | None:
        limit = RateLimit(self.config.options.fps)
        began: float | None = None
        while not self._stopped.is_set():
            self._news.clear()
            if (wanted := self._wanted) is not self.config:
                if wanted.source != self.config.source:
                    break
                if self._has_model(wanted):
                    self._take_config(wanted)
                    limit = RateLimit(wanted.options.fps)
                    stream.poll_every(poll_seconds(wanted))
            while self._submitted and self._submitted[0].future.done():
                self._finish(self._submitted.popleft())
            is_starting = began is not None and time.monotonic() - began < CATCH_UP_SECONDS
            if self._newest and is_starting:
                if self._submit(self._newest):
                    self._newest = None
                else:
                    self._news.wait(CATCH_UP_SECONDS / 10)
                continue
            for frame in filter(limit.admits, stream.read()):
                began = began or frame.arrived
                self._keep_newest(frame)
            self._observer.status.dropped += stream.take_dropped()
            if self._newest and self._submit(self._newest):
                self._newest = None
            if not stream.is_behind:
                if not self._submitted and (failure := stream.failure):
                    if isinstance(failure, OSError | EOFError | BadOption | Unsupported):
                        return str(failure)
                    raise failure
                if not self._submitted and self.status.state == "down":  # connected, but frozen
                    self._observer.status = self.status
                    self._end_tracks()
                    self._on_down(self._observer.status)
                self._news.wait(1)
        return None

    def _keep_newest(self, frame: Frame | None) -> None:
        if self._newest:
            self._observer.status.dropped += 1
        self._newest = frame

    def _submit(self, frame: Frame) -> bool:
        """Whether there was room for it."""
        pipeline = self._pipeline()
        if not self._has_room(pipeline):
            return False
        if pipeline.model.labels != self._observer.labels:
            self._end_tracks()
            self._observer.use_labels(pipeline.model.labels)
        status, picture = self._observer.status, frame.picture()
        if not resizes_on_gpu(pipeline):
            picture = as_array(picture)
        number = status.frames + status.dropped + len(self._submitted) + 1
        assert self._observer.submitter
        future = self._observer.submitter.submit(
            pipeline, picture, frame.arrived, frame.pixel_aspect
        )
        _under_way.add(future)
        future.add_done_callback(_under_way.discard)
        future.add_done_callback(lambda _: self._news.set())
        self._submitted.append(_Submitted(frame, number, picture, future))
        return True

    def _has_room(self, pipeline: Pipeline) -> bool:
        if pipeline.device.is_gpu:
            return len(self._submitted) < AHEAD_ON_GPU
        # A further frame is worth it only for an idle core. In a queue it would just grow old.
        cores = pipeline.device.lanes
        return not self._submitted or max(len(self._submitted), len(_under_way)) < cores

    def _finish(self, done: _Submitted) -> None:
        was_live = self._observer.status.state == "live"
        found = done.future.result()
        with _tracking:
            result = self._observer.take(done.frame, done.number, done.picture, found)
        if not was_live:
            message = "camera %s is live: %d x %d pixels, decoded on the %s"
            place = "GPU" if isinstance(done.picture, GpuFrame) else "CPU"
            log.info(message, self.config.name, result.width, result.height, place)
        self._on_result(result)
        for alert in self._observer.alerts_of(result):
            self._on_alert(alert)

    def _end_tracks(self) -> None:
        while self._submitted:
            self._submitted.pop().future.cancel()
            self._observer.status.dropped += 1
        if last := self._observer.end_tracks():
            self._on_result(last)
