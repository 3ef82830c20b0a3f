"""Which cfg goes with which weights. Training saves `net.cfg`'s as `backup/net_best.weights`."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...errors import ModelError
from ..folders import darknet_folder, files_in, project_places, usual_places
from .loader import load_darknet


def find_cfg(weights: Path) -> Path:
    found = cfgs_for(weights)
    if len(found) > 1:  # say, Darknet's own cfg and an edited copy
        found = [cfg for cfg in found if _fits(cfg, weights)] or found
    if len({cfg.read_bytes() for cfg in found}) > 1:
        raise ModelError(
            f"{weights} could go with {', '.join(map(str, found))}. Choose one with --cfg, "
            "and its labels with --names."
        )
    if not found:
        stems = dict.fromkeys([weights.stem, _without_checkpoint(weights) or weights.stem])
        raise ModelError(
            f"{weights} needs {' or '.join(f'{stem}.cfg' for stem in stems)}, beside it or in "
            f"{darknet_folder(weights) / 'cfg'}, and there is none. Name its cfg with --cfg, "
            "and its labels with --names."
        )
    return found[0]


def find_weights(cfg: Path) -> Path:
    darknet = darknet_folder(cfg)
    found = weights_for(cfg, cfg.parent) or weights_for(cfg, darknet, darknet / "backup")
    if len(found) > 1:
        listed = ", ".join(os.path.relpath(file, cfg.parent) for file in found)
        raise ModelError(f"{cfg} could go with {listed}; name the .weights file that you want")
    if not found:
        raise ModelError(
            f"{cfg} needs {cfg.stem}.weights beside it, and there is none. For weights with "
            "another name or place, give them as --model, and this file as --cfg."
        )
    return found[0]


def cfgs_for(weights: Path) -> list[Path]:
    """The nearest cfgs that have a fitting name."""
    for folders in _outwards(weights):
        if found := _closest_in_name({cfg: (cfg, weights) for cfg in files_in(folders, ".cfg")}):
            return found
    return []


def weights_for(cfg: Path, *folders: Path) -> list[Path]:
    return _closest_in_name({file: (cfg, file) for file in files_in(folders, ".weights")})


def _outwards(weights: Path) -> Iterator[list[Path]]:
    yield [weights.parent]
    for folder in Path(os.path.abspath(weights)).parents[:3]:
        is_darknet = folder == darknet_folder(weights)
        yield usual_places(folder) + (project_places(weights) if is_darknet else [])


def _closest_in_name(pairs: dict[Path, tuple[Path, Path]]) -> list[Path]:
    distances = {file: _distance(cfg, weights) for file, (cfg, weights) in pairs.items()}
    least = min((distance for distance in distances.values() if distance is not None), default=0)
    return [file for file, distance in distances.items() if distance == least]


def _distance(cfg: Path, weights: Path) -> int | None:
    """How loosely the two names match, from 0; None if they do not."""
    trained_from = _without_checkpoint(weights).lower()
    matches = [
        cfg.stem == weights.stem,
        cfg.stem.lower() == weights.stem.lower(),
        cfg.stem.lower() == trained_from,
        # Darknet cuts the cfg's name at its first dot: `net-1.1.cfg` gives `net-1_best.weights`.
        cfg.stem.lower().partition(".")[0] == trained_from,
    ]
    return matches.index(True) if any(matches) else None


def _without_checkpoint(weights: Path) -> str:
    return weights.stem.rpartition("_")[0]


def _fits(cfg: Path, weights: Path) -> bool:
    with suppress(ModelError):
        load_darknet(cfg, weights)
        return True
    return False
