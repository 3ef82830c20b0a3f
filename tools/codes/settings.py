"""The options of a training run."""

import argparse
import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

BUILT_IN = Path(__file__).parents[2] / "engines" / "loaders" / "builtin"


def _option(default: object, description: str) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass(frozen=True)
class Settings:
    cfg: Path = field(default=BUILT_IN / "codes.cfg", metadata={"help": "the network"})
    output: Path = field(default=BUILT_IN / "codes.weights", metadata={"help": "the weights file"})
    seed: int = _option(0, "seeds the scenes, the first weights and the augmentation")
    scenes: int = _option(
        20_000, "training scenes; each takes 768 KiB on the host and on the device"
    )
    held_out: int = _option(288, "further scenes, for the final measurement")
    workers: int = _option(12, "processes that generate scenes")
    steps: int = _option(16_000, "length of the schedule")
    seconds: float = _option(math.inf, "compress the schedule to end this long after the start")
    batch: int = _option(48, "pictures in a step")
    rate: float = _option(5e-3, "peak learning rate")
    size: int = _option(0, "side of the training pictures, if not the cfg's")
    eager: bool = _option(False, "use no CUDA graph")

    @classmethod
    def from_command_line(cls, description: str | None) -> "Settings":
        parser = argparse.ArgumentParser(
            description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
        )
        for option in fields(cls):
            kind: dict[str, Any] = (
                {"action": "store_true"} if option.type is bool else {"type": option.type}
            )
            flag = "--" + option.name.replace("_", "-")
            parser.add_argument(flag, default=option.default, **kind, **option.metadata)
        return cls(**vars(parser.parse_args()))
