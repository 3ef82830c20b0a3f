"""What is retained at the broker for a camera: its counts, and Home Assistant's discovery."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

import orjson

from ...video.cameras.config import CameraConfig
from ...video.cameras.status import Status

DISCOVERY = "homeassistant"  # its default prefix


def states(prefix: str, camera: CameraConfig, status: Status) -> dict[str, bytes]:
    """Payloads by topic. The counts have each line and zone, as a sensor's template needs that."""
    zeros = {line.name: {"in": 0, "out": 0} for line in camera.regions.lines}
    zeros |= {zone.name: {"inside": 0} for zone in camera.regions.zones}
    counts = {
        name: {what: status.counts.get(name, {}).get(what, 0) for what in own}
        for name, own in zeros.items()
    }
    return {
        f"{prefix}/{camera.name}/counts": orjson.dumps(counts),
        f"{prefix}/{camera.name}/state": status.state.encode(),
    }


def discovery(prefix: str, camera: CameraConfig) -> dict[str, bytes]:
    """Payloads by topic. The camera is a device, and each of its entities has a topic."""
    device, messages = _identifier(prefix, camera.name), {}
    for platform, names, entity in _entities(prefix, camera):
        own = _identifier(*names)
        shared = {
            "unique_id": f"{device}_{own}",
            "availability": [{"topic": f"{prefix}/status"}, *entity.pop("availability", ())],
            "availability_mode": "all",
            "device": {"identifiers": [device], "name": camera.name, "manufacturer": "yoloserve"},
            "origin": {"name": "yoloserve"},
        }
        messages[f"{DISCOVERY}/{platform}/{device}/{own}/config"] = orjson.dumps(entity | shared)
    return messages


def _entities(prefix: str, camera: CameraConfig) -> Iterator[tuple[str, list[str], dict[str, Any]]]:
    """Each with its platform, and the names that tell it from the camera's others."""
    topic = f"{prefix}/{camera.name}"
    connection = {
        "name": "Connection",
        "device_class": "connectivity",
        "state_topic": f"{topic}/state",
        "value_template": "{{ 'ON' if value == 'live' else 'OFF' }}",
    }
    yield "binary_sensor", ["connection"], connection
    for line in camera.regions.lines:
        for way in ("in", "out"):
            total = _sensor(topic, line.name, way) | {"state_class": "total_increasing"}
            yield "sensor", [line.name, way], total
    # A camera that is down counts 0 in its zones, which must not read as "nobody is there".
    live = "{{ 'online' if value == 'live' else 'offline' }}"
    for zone in camera.regions.zones:
        inside = _sensor(topic, zone.name, "inside") | {
            "state_class": "measurement",
            "availability": [{"topic": f"{topic}/state", "value_template": live}],
        }
        yield "sensor", [zone.name, "inside"], inside
    if camera.rules:
        alert = {
            "name": "Alert",
            "event_types": [rule.name for rule in camera.rules],
            "state_topic": f"{topic}/alerts",
            "value_template": "{{ dict(value_json, event_type=value_json['name']) | to_json }}",
        }
        yield "event", ["alert"], alert


def _sensor(topic: str, region: str, what: str) -> dict[str, Any]:
    literal = json.dumps(region, ensure_ascii=False)  # Jinja reads it as JSON does
    return {
        "name": f"{region} {what}",
        "state_topic": f"{topic}/counts",
        "value_template": f'{{{{ value_json[{literal}]["{what}"] }}}}',
    }


def _identifier(*names: str) -> str:
    """Of the signs that discovery takes. The digest keeps `a.b`, `a b` and `a_b` apart."""
    readable = re.sub(r"[^a-zA-Z0-9-]+", "_", " ".join(names))
    return f"{readable}_{hashlib.sha256(orjson.dumps(names)).hexdigest()[:10]}"
