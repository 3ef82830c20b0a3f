"""Prometheus series. Each replica counts for itself, and `merged` sums them for the server."""

from collections.abc import Iterable, Mapping
from copy import copy
from functools import cache
from types import SimpleNamespace

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        self._requests = Counter(
            "yoloserve_requests", "Requests answered.", ["route", "status"], registry=own
        )
        self._latency = Histogram(
            "yoloserve_request_duration_seconds",
            "From a request's first byte to its reply.",
            ["route"],
            buckets=SECONDS,
            registry=own,
        )
        self._stages = Histogram(
            "yoloserve_stage_duration_seconds",
            "Time that an image, or on a GPU its batch, spends in each stage.",
            ["model", "stage"],
            buckets=(0.0001, 0.00025, 0.0005, *SECONDS),
            registry=own,
        )
        self.batch_size = Histogram(
            "yoloserve_batch_size",
            "Images in each batch.",
            ["model"],
            buckets=(1, 2, 4, 8, 16, 32),
            registry=own,
        )
        self.queue_depth = Gauge(
            "yoloserve_queue_depth", "Images accepted and not yet answered.", registry=own
        )
        self.replicas = Gauge("yoloserve_replicas", "Replicas that are serving.", registry=own)
        # Looking a series up by its labels costs more than counting in it.
        self._stage = cache(self._stages.labels)
        self._count, self._time = cache(self._requests.labels), cache(self._latency.labels)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._count(route, status).inc()
        self._time(route).observe(seconds)

    def count_refused(self, route: str, count: int) -> None:
        """Requests that the proxy answered."""
        self._count(route, 429).inc(count)

    def count_stages(self, model: str, seconds: Mapping[str, float]) -> None:
        for stage, value in seconds.items():
            self._stage(model, stage).observe(value)

    def snapshot(self) -> list[Metric]:
        return list(self._registry.collect())


def merged(snapshots: Iterable[Iterable[Metric]]) -> list[Metric]:
    families: dict[str, Metric] = {}
    totals: dict[str, dict] = {}
    for family in (family for snapshot in snapshots for family in snapshot):
        families.setdefault(family.name, copy(family))
        samples = totals.setdefault(family.name, {})
        for sample in family.samples:
            if not sample.name.endswith("_created"):
                key = (sample.name, *sample.labels.values())
                before = samples[key].value if key in samples else 0
                samples[key] = sample._replace(value=before + sample.value)
    for name, family in families.items():
        family.samples = list(totals[name].values())
    return list(families.values())


def exposition(families: list[Metric]) -> bytes:
    return generate_latest(SimpleNamespace(collect=lambda: families))
