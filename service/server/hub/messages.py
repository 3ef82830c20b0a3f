"""What the hub and its members tell each other."""

from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from prometheus_client import Metric

from yoloserve.engines.fallbacks import Fallback

from ...video.cameras.config import CameraConfig
from ...video.cameras.status import Status
from ..rollout.version import Version

HUB = "hub"  # its name for `Call`


class Call(Protocol):
    def __call__(self, process: str, method: str, *arguments: object) -> Coroutine[Any, Any, Any]:
        """A call to the hub waits through its restart. One to another may be `Unavailable`."""


class GpuId(NamedTuple):
    node: str
    device: str  # as in CUDA_VISIBLE_DEVICES


@dataclass(frozen=True)
class Identity:
    name: str
    role: Literal["replica", "worker", "host"]
    launch: int  # the time of its deployment; while Serve replaces one, two are running
    gpu: GpuId | None = None


@dataclass(frozen=True)
class Report:
    """A member's heartbeat."""

    member: Identity
    revision: int  # of the orders that it has
    metrics: list[Metric] | None  # now and then, and when the orders ask
    fallbacks: Mapping[str, list[Fallback]]  # by the model's name
    address: str = ""  # a worker's
    listening: frozenset[str] = frozenset()  # the cameras whose frames a replica's clients want


@dataclass(frozen=True)
class Assignment:
    config: CameraConfig  # with its model's name filled in
    start_from: Status


@dataclass(frozen=True)
class Orders:
    revision: int = 0
    scrape: int = 0  # when this changes, the hub is waiting for metrics
    stop: bool = False
    worker_address: str = ""  # of the member's GPU
    hosts: Mapping[str, str | None] = field(default_factory=dict)  # by camera
    cameras: Mapping[str, Assignment] = field(default_factory=dict)  # for a host to read
    listening: frozenset[str] = frozenset()  # the cameras whose every frame is wanted
    is_settled: bool = True  # a hub that has just restarted does not yet know what to order


@dataclass(frozen=True)
class ModelPlan:
    """Which models a member is to have."""

    serving: tuple[Version, ...] = ()  # the first is the default
    candidate: Version | None = None  # to be loaded beside those
    reader: str | None = None  # the member that looks at the user's files
    refusal: str | None = None  # why a member could not load the last candidate
    errors: Mapping[str, str] = field(default_factory=dict)  # by model: why its files are not used
    failure: str | None = None  # why the worker of the member's GPU cannot start


class CameraFrame(NamedTuple):
    number: int  # counts a host's frames on their way to the hub, and then the hub's own
    camera: str
    json: bytes
    has_events: bool
