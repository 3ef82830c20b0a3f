"""A camera's settings as JSON in the shape of the cameras file, however they were typed."""

from typing import Any

from ...query import parse_thresholds
from ..regions import Line, Mask, Zone, parse_anchor, parse_classes
from .config import CameraConfig


def written(config: CameraConfig) -> dict[str, Any]:
    """All but `url` and the defaults. Read again, they give the same camera."""
    options, regions, trust = config.options, config.regions, config.trust
    anchor = parse_anchor(options.anchor)
    classes = parse_classes(options.classes)
    normalised: dict[str, Any] = {
        "model": "" if config.has_default_model else options.model,
        "classes": [one for one in classes if one != ""],
        "class_confidence": _thresholds(options.class_confidence),
        "anchor": "" if anchor == "centre" else anchor,
        "size": config.size and written_size(config.size),
        "alerts": {rule.name: rule.to_json() for rule in config.rules},
    }
    for kind in ("lines", "zones", "masks", "privacy_masks"):
        normalised[kind] = {one.name: _region(one, anchor) for one in getattr(regions, kind)}
    values = options.model_dump(exclude_defaults=True, exclude=set(normalised))
    if "tls_verify" in values:
        values["tls_verify"] = trust.pem or trust.checks
    return values | {key: value for key, value in normalised.items() if value}


def written_size(size: tuple[int, int]) -> str:
    return f"{size[0]}x{size[1]}"


def _region(region: Line | Zone | Mask, anchor: str) -> list[float] | dict[str, Any]:
    points = [int(n) if n.is_integer() else n for point in region.points for n in point]
    own: dict[str, Any] = {}
    if not isinstance(region, Mask):
        own |= {"anchor": region.anchor} if region.anchor != anchor else {}
        own |= {"classes": list(region.classes)} if region.classes else {}
    return {"points": points, **own} if own else points


def _thresholds(given: Any) -> dict[str, float]:
    return {str(item).strip(): value for item, value in parse_thresholds(given).items()}
