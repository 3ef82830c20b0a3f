"""What the hub and its members tell each other."""

from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from prometheus_client import Metric

from yoloserve.engines.fallbacks import Fallback

from ...video.cameras.config import CameraConfig
from ...video.cameras.edits import Edit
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
class ListedCameras:
    """The cameras of the file and of `--camera`."""

    cameras: Mapping[str, CameraConfig]
    error: str | None = None  # why these are not the file's latest


@dataclass(frozen=True)
class RosterState:
    """Members keep a copy for a restarted hub: its checkpoint is no place for passwords, and the
    store may be away."""

    number: int = 0  # it grows with each change
    listings: Mapping[int, ListedCameras] = field(default_factory=dict)  # by launch, from --watch
    edits: Mapping[str, Edit] = field(default_factory=dict)
    unsaved: Mapping[str, Edit | None] = field(default_factory=dict)  # for the store; None removes
    has_been_read: bool = False  # from the store
    is_known: bool = False  # or that has failed, and the cameras wait for it no longer


@dataclass(frozen=True)
class CameraChange:
    """What has come of a PUT or a DELETE."""

    is_new: bool
    is_saved: bool
    camera: tuple[CameraConfig, Status] | None


@dataclass(frozen=True)
class Heartbeat:
    member: Identity
    revision: int  # of the orders that it has
    metrics: list[Metric] | None  # now and then, and when the orders ask
    fallbacks: Mapping[str, list[Fallback]]  # by the model's name
    address: str = ""  # a worker's
    listening: frozenset[str] = frozenset()  # the cameras whose frames a replica's clients want
    roster: int = 0  # the number of the one that it has
    is_changing: bool = False  # a host's cameras do not all go by that one yet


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
    models: tuple[str, ...] = ()  # that are served, though a host may have yet to load them
    listening: frozenset[str] = frozenset()  # the cameras whose every frame is wanted
    roster: RosterState | None = None  # if the member's is older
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

    @property
    def labels(self) -> dict[str, tuple[str, ...]]:
        """By model."""
        return {version.name: version.labels for version in self.serving}


class CameraFrame(NamedTuple):
    number: int  # counts a host's frames on their way to the hub, and then the hub's own
    camera: str
    json: bytes
    has_events: bool
