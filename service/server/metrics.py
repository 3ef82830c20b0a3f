"""Prometheus series. Each process counts for itself, and `merged` sums them for the server."""

from collections.abc import Iterable, Mapping
from copy import copy
from functools import cache
from itertools import chain
from types import SimpleNamespace

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Sample

from yoloserve.engines.fallbacks import FALLBACK_KINDS, Fallbacks

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        requests = Counter(
            "yoloserve_requests",
            "Requests answered.",
            ["route", "status", "model"],
            registry=registry,
        )
        request_seconds = Histogram(
            "yoloserve_request_duration_seconds",
            "From a request's first byte to its reply.",
            ["route", "model"],
            buckets=SECONDS,
            registry=registry,
        )
        stage_seconds = Histogram(
            "yoloserve_stage_duration_seconds",
            "Time that an image, or on a GPU its batch, spends in each stage.",
            ["model", "stage"],
            buckets=(0.0001, 0.00025, 0.0005, *SECONDS),
            registry=registry,
        )
        self.batch_size = Histogram(
            "yoloserve_batch_size",
            "Images or tiles in each batch.",
            ["model"],
            buckets=(1, 2, 4, 8, 16, 32),
            registry=registry,
        )
        self.queue_depth = Gauge(
            "yoloserve_queue_depth", "Images accepted and not yet answered.", registry=registry
        )
        self.replicas = Gauge("yoloserve_replicas", "Replicas that are serving.", registry=registry)
        # Looking a series up by its labels costs more than counting in it.
        self._requests = cache(requests.labels)
        self._request_seconds = cache(request_seconds.labels)
        self._stage_seconds = cache(stage_seconds.labels)
        self._fallbacks: list[tuple[str, Fallbacks]] = []  # with the model's name

    def count_request(self, route: str, status: int, seconds: float, model: str = "") -> None:
        """`model` is empty for a request that needs none, or that ended before it had one."""
        self._requests(route, status, model).inc()
        self._request_seconds(route, model).observe(seconds)

    def count_refused(self, route: str, count: int) -> None:
        """Requests that the proxy answered."""
        self._requests(route, 429, "").inc(count)

    def count_stages(self, model: str, seconds: Mapping[str, float]) -> None:
        for stage, value in seconds.items():
            self._stage_seconds(model, stage).observe(value)

    def watch_fallbacks(self, model: str, fallbacks: Fallbacks) -> None:
        self._fallbacks.append((model, fallbacks))

    def snapshot(self) -> list[Metric]:
        return [*self._registry.collect(), self._collect_fallbacks()]

    def _collect_fallbacks(self) -> Metric:
        family = CounterMetricFamily(
            "yoloserve_fallbacks", "Times that work took a slower way.", labels=["model", "kind"]
        )
        for model, fallbacks in self._fallbacks:
            # They start at 0, as Prometheus sees no increase in a series' first value.
            counts = dict.fromkeys(FALLBACK_KINDS, 0)
            counts.update((fallback.kind, fallback.count) for fallback in fallbacks.so_far())
            for kind, count in counts.items():
                family.add_metric([model, kind], count)
        return family


def error_family(served: Iterable[str], errors: Mapping[str, str]) -> Metric:
    family = GaugeMetricFamily(
        "yoloserve_model_error", "1 while --watch cannot use a model's files.", labels=["model"]
    )
    for model in dict.fromkeys([*served, *errors]):
        family.add_metric([model], int(model in errors))
    return family


def merged(snapshots: Iterable[Iterable[Metric]]) -> list[Metric]:
    """Sums the samples that have the same name and labels."""
    families: dict[str, Metric] = {}
    totals: dict[str, dict[tuple[str, ...], Sample]] = {}  # by the family's name
    for family in chain.from_iterable(snapshots):
        families.setdefault(family.name, copy(family))
        samples = totals.setdefault(family.name, {})
        for sample in family.samples:
            if sample.name.endswith("_created"):  # a time, which has no sum
                continue
            series = (sample.name, *sample.labels.values())
            before = samples[series].value if series in samples else 0
            samples[series] = sample._replace(value=before + sample.value)
    for name, family in families.items():
        family.samples = list(totals[name].values())
    return list(families.values())


def exposition(families: list[Metric]) -> bytes:
    return generate_latest(SimpleNamespace(collect=lambda: families))
