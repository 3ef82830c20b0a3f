"""Judges a camera's rules on each of its frames. `down_for` is the hub's, as a host may be dead."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..frames import FrameResult
from ..scene import Scene
from .config import CameraConfig
from .rules import Rule


@dataclass(frozen=True)
class Alert:
    rule: Rule
    time: float  # Unix
    details: Mapping[str, Any]  # such as its track's id
    picture: bytes | None = field(default=None, repr=False)  # a JPEG

    def to_json(self) -> dict[str, Any]:
        """What its event has beside those of every kind."""
        return {"name": self.rule.name, "rule": self.rule.to_json(), **self.details}


class Alarms:
    """A stay or a crowd alerts once. If it starts in a cooldown and outlasts it, it alerts then."""

    def __init__(self) -> None:
        # By rule, what has alerted and still lasts: the tracks that stay, or None for a crowd.
        self._raised: dict[Rule, set[int | None]] = {}
        self._watched: dict[Rule, set[str]] = {}  # labels
        self._made_for: tuple[CameraConfig, Sequence[str]] | None = None

    def judge(
        self,
        config: CameraConfig,
        labels: Sequence[str],
        scene: Scene,
        result: FrameResult,
        alerted: Mapping[str, float],
    ) -> list[Alert]:
        """Call it for each frame, once the scene has had that. `alerted` is as in `Status`."""
        if self._made_for != (config, labels):
            self._made_for, query = (config, labels), config.query(labels)
            rules = (rule for rule in config.rules if rule.down_for is None)
            self._watched = {r: r.watched_labels(config.regions, labels, query) for r in rules}
        alerts, before, self._raised = [], self._raised, {}
        for rule, watched in self._watched.items():
            causes = _causes(rule, watched, scene, result)
            raised = self._raised[rule] = before.get(rule, set()) & causes.keys()
            new = [] if rule.is_cooling(alerted, result.time) else list(causes)
            new = [key for key in new if rule.line or key not in raised]
            for key in new[:1] if rule.cooldown else new:
                raised.add(key)
                alerts.append(Alert(rule, result.time, causes[key]))
        return alerts


def _causes(
    rule: Rule, labels: Collection[str], scene: Scene, result: FrameResult
) -> dict[int | None, dict[str, Any]]:
    """An alert's details for each track that meets the rule now, or under None for a crowd."""
    if rule.zone is None:
        directions: Sequence[str] = [rule.direction] if rule.direction else ["in", "out"]
        return {
            one.track_id: {"direction": one.direction, "track_id": one.track_id, "label": one.label}
            for one in result.events
            if one.name == rule.line and one.label in labels and one.direction in directions
        }
    stays = [(entry, seconds) for entry, seconds in scene.stays(rule.zone) if entry.label in labels]
    if rule.longer_than is None:
        return {None: {"inside": len(stays)}} if len(stays) > (rule.more_than or 0) else {}
    return {
        entry.track_id: {"track_id": entry.track_id, "label": entry.label, "seconds": seconds}
        for entry, seconds in stays
        if seconds > rule.longer_than
    }
