"""Turns one camera's detections into results, and keeps its status and its latest picture."""

import bisect
import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2

from yoloserve.plugins.errors import Error

from ...results import ImageResult
from ..frames import Event, FrameResult
from ..overlay import Overlay
from ..pictures import Picture, as_array, size_of
from ..scene import Scene
from ..submitter import Submitter
from .alerts import Alarms, Alert
from .config import CameraConfig
from .frame import Frame, LiveClock
from .rate import RateCheck
from .status import DELAY_SECONDS, Status

log = logging.getLogger(__name__)

FPS_FRAMES = 50  # the rate is that of the last so many
PREVIEW_QUALITY = 80
ALERT_WIDTH = 1280  # the most, of an alert's picture


@dataclass(frozen=True)
class Preview:
    jpeg: bytes
    frame: int
    time: float  # Unix


class Observer:
    """One thread gives it frames. Any thread may read `status` and call `preview`."""

    def __init__(self, config: CameraConfig, carried_over: Status) -> None:
        self.status = carried_over.not_live("connecting", None)
        self.status.regions_size = config.size or carried_over.regions_size
        self.labels: Sequence[str] | None = None
        self.submitter: Submitter | None = None  # for those labels
        self._config = config
        self._times: deque[float] = deque(maxlen=FPS_FRAMES)
        self._rate = RateCheck(config.options.fps)
        self._clock, self._arrived = LiveClock(), time.monotonic()
        self._latest: tuple[Picture, FrameResult, Overlay] | None = None
        self._drawn: tuple[tuple[int, bool, int | None], Preview] | None = None
        self._drawing = threading.Lock()
        self._may_lack_masks = config.may_lack_masks
        self._alarms = Alarms()
        self.status.keep_counts_of(config.regions)

    def reconfigure(self, config: CameraConfig) -> FrameResult | None:
        """Only what has changed is disturbed. It may give exits, as `end_tracks` does."""
        old, status = self._config, self.status
        # With no `size`, points that have stayed the same still mean the same place.
        has_stayed = not old.size and set(old.regions.every) & set(config.regions.every)
        is_same_source = config.source == old.source
        size_now = status.size if is_same_source else None
        status.regions_size = config.size or (status.regions_size if has_stayed else size_now)
        self._config = config
        if config.options.fps != old.options.fps:
            self._rate = RateCheck(config.options.fps)
        with self._drawing:  # no preview is to lack a new privacy mask
            self._drawn, self._may_lack_masks = None, config.may_lack_masks
            # With a fault, the labels are those of the model that it had before.
            if not is_same_source or self.labels is None or config.fault_with(self.labels):
                last = self.end_tracks()
                self.labels = self._latest = None
                status.keep_counts_of(config.regions)
                return last
            query = config.query(self.labels)
            status.keep_counts_of(config.regions)
            totals = status.counts, status.counts_by_class
            exits = self._scene.change(query, config.regions, status.regions_size, *totals)
        assert self.submitter
        self.submitter.forget()
        return self._last_frame_with(exits)

    def use_labels(self, labels: Sequence[str]) -> None:
        """A model with other classes needs new tracks. The counts and the ids carry on."""
        status, config = self.status, self._config
        self._scene = Scene(
            labels,
            config.query(labels),
            config.regions,
            size=status.regions_size,
            counts=status.counts,
            counts_by_class=status.counts_by_class,
            first_id=status.next_id,
            camera=config.name,
        )
        self._overlay = Overlay(self._scene)
        self.submitter = Submitter(self._scene)
        self.labels = labels

    def end_tracks(self) -> FrameResult | None:
        """If any were in a zone, the last frame once more, with their exits and no detections."""
        if self.submitter:
            self.submitter.forget()
        return self._last_frame_with(self._scene.end()) if self._latest else None

    def _last_frame_with(self, exits: list[Event]) -> FrameResult | None:
        self.status.counts = counts = self._scene.counts
        self.status.counts_by_class = by_class = self._scene.counts_by_class
        if not (exits and self._latest):
            return None
        last = replace(self._latest[1], detections=[], truncated=False, events=exits)
        return replace(last, counts=counts, counts_by_class=by_class)

    @property
    def idle_seconds(self) -> float:
        """Since the latest frame that has a result arrived."""
        return time.monotonic() - self._arrived

    def take(self, frame: Frame, number: int, picture: Picture, found: ImageResult) -> FrameResult:
        """The result's `time` is that of the frame's arrival, in Unix time."""
        seconds = self._clock.time_of(frame)
        unix_time = time.time() - (time.monotonic() - frame.arrived)
        result = self._scene.update(found, seconds, number, size_of(picture), unix_time)
        now, self._arrived = time.monotonic(), frame.arrived
        delay = now - frame.arrived
        self._overlay.follow(result)
        self._latest = picture, result, self._overlay

        status = self.status
        if status.state != "live":
            self._times.clear()
            self._rate = RateCheck(self._config.options.fps)
        if result.counts:
            self._warn(self._rate.warning_after(seconds, status.dropped))
        self._times.append(now)
        status.fps = (len(self._times) - 1) / (now - self._times[0] or 1)
        status.frames += 1
        status.counts, status.next_id = result.counts, self._scene.next_id
        status.counts_by_class = result.counts_by_class
        status.size = result.width, result.height
        status.regions_size = status.regions_size or status.size
        status.delays[bisect.bisect_left(DELAY_SECONDS, delay)] += 1
        status.total_delay += delay
        status.state, status.error = "live", None
        return result

    def alerts_of(self, result: FrameResult) -> list[Alert]:
        """Call it after each `take`, while that frame is the latest. They get its picture."""
        status, config = self.status, self._config
        alerts = self._alarms.judge(config, self.labels or (), self._scene, result, status.alerted)
        if not alerts:
            return []
        status.alerted = status.alerted | {alert.rule.name: alert.time for alert in alerts}
        status.alerts = dict(Counter(status.alerts) + Counter(alert.rule.name for alert in alerts))
        try:
            preview = self.preview(boxes=True, width=ALERT_WIDTH)
        except Error as error:  # a GPU's worker has died, with the frame
            log.warning("an alert of camera %s has no picture: %s", config.name, error)
            return alerts
        return [replace(alert, picture=preview.jpeg if preview else None) for alert in alerts]

    def _warn(self, warning: str | None) -> None:
        if warning and not self.status.warning:
            log.warning("camera %s gets %s", self._config.name, warning)
        elif self.status.warning and not warning:
            log.info("camera %s gets enough frames again", self._config.name)
        self.status.warning = warning

    def preview(self, boxes: bool, width: int | None) -> Preview | None:
        """The latest picture, no wider than `width`. Its viewers share one drawing of it."""
        with self._drawing:
            if self._latest is None or self._may_lack_masks:
                return None
            picture, result, overlay = self._latest
            key = result.frame, boxes, width
            if self._drawn is None or self._drawn[0] != key:
                width = min(width or result.width, result.width)
                height = max(1, round(result.height * width / result.width))
                shown = self._scene.redacted(as_array(picture))
                # Down to a half, linear skips no pixel, and takes a quarter of the time.
                way = cv2.INTER_AREA if 2 * width < result.width else cv2.INTER_LINEAR
                copy = cv2.resize(shown, (width, height), interpolation=way)
                if boxes:
                    overlay.draw(copy, result)
                _, jpeg = cv2.imencode(".jpg", copy, [cv2.IMWRITE_JPEG_QUALITY, PREVIEW_QUALITY])
                self._drawn = key, Preview(jpeg.tobytes(), result.frame, result.time)
            return self._drawn[1]
