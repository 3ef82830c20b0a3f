"""The cameras' Prometheus series. They are made from the statuses, so they agree with /cameras."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from ...store.records import StoreState
from ...video.cameras.config import CameraConfig
from ...video.cameras.status import DELAY_SECONDS, Status


def store_families(store: StoreState) -> list[Metric]:
    return [
        GaugeMetricFamily("yoloserve_store_up", "0 while it is full or away.", store.state == "ok"),
        GaugeMetricFamily("yoloserve_store_waiting", "Events not yet stored.", store.waiting),
        CounterMetricFamily("yoloserve_store_lost", "Events that had no room to wait.", store.lost),
    ]


def camera_families(statuses: Mapping[str, Status]) -> list[Metric]:
    live = GaugeMetricFamily("yoloserve_camera_live", "1 while frames come.", labels=["camera"])
    too_few = GaugeMetricFamily(
        "yoloserve_camera_too_few_frames",
        "1 while it gets too few frames to count well.",
        labels=["camera"],
    )
    frames = CounterMetricFamily(
        "yoloserve_camera_frames", "Frames that were counted on.", labels=["camera"]
    )
    dropped = CounterMetricFamily(
        "yoloserve_camera_dropped", "Frames that came and were lost.", labels=["camera"]
    )
    delay = HistogramMetricFamily(
        "yoloserve_camera_delay_seconds", "From a frame's arrival to its result.", labels=["camera"]
    )
    crossings = CounterMetricFamily(
        "yoloserve_camera_crossings",
        "Tracks that have crossed a line.",
        labels=["camera", "line", "direction"],
    )
    inside = GaugeMetricFamily(
        "yoloserve_camera_inside", "Tracks that are in a zone.", labels=["camera", "zone"]
    )
    bounds = [*(str(float(bound)) for bound in DELAY_SECONDS), "+Inf"]
    for name, status in statuses.items():
        live.add_metric([name], int(status.state == "live"))
        too_few.add_metric([name], int(status.warning is not None))
        frames.add_metric([name], status.frames)
        dropped.add_metric([name], status.dropped)
        buckets = list(zip(bounds, accumulate(status.delays), strict=True))
        delay.add_metric([name], buckets, status.total_delay)
        for region, counts in status.counts.items():
            for what, count in counts.items():
                if what == "inside":
                    inside.add_metric([name, region], count)
                else:
                    crossings.add_metric([name, region, what], count)
    return [live, too_few, frames, dropped, delay, crossings, inside]


def alert_family(
    cameras: Iterable[tuple[CameraConfig, Status]], outages: Counter[tuple[str, str]]
) -> Metric:
    """The hub counts `outages`, by camera and rule, and the hosts count the other alerts."""
    family = CounterMetricFamily("yoloserve_camera_alerts", "Alerts.", labels=["camera", "rule"])
    for config, status in cameras:
        for key in ((config.name, rule.name) for rule in config.rules):
            family.add_metric(key, status.alerts.get(key[1], 0) + outages[key])
    return family
