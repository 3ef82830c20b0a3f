"""One deployment of the application. While Serve replaces one, two are running."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ...settings import Settings
from ...video.cameras.config import CameraConfig
from .messages import GpuId, Identity, ModelPlan
from .rollout import Rollout


@dataclass
class Launch:
    number: int  # the time of the deployment
    settings: Settings
    rollout: Rollout
    cameras: Mapping[str, CameraConfig]
    began: int  # the round in which this hub first heard of it
    gpus: dict[GpuId, int] = field(default_factory=dict)  # with the round in which each was needed
    # By a worker's GPU, or a host's device: why it could not start, and in which round.
    failures: dict[GpuId | str | None, tuple[str, int]] = field(default_factory=dict)

    def plan_for(self, member: Identity) -> ModelPlan:
        failure, _ = self.failures.get(member.gpu or "", (None, 0))
        return replace(self.rollout.plan_for(member), failure=failure)
