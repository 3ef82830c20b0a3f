"""python -m tools.peers MODEL.cfg PHOTO.jpg FOLDER

Needs a GPU, PyTorch, matplotlib and wrk. Writes results.json and latency.png to the folder.
"""

import argparse
import json
from pathlib import Path

from .networks import fused_peers, measure_networks, other_peers, tune_fused
from .plot import plot
from .servers import OURS, USUAL, serving, sweep

CONNECTIONS = (1, 8, 16, 32, 64, 128, 256)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("cfg", "photo", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seconds", type=int, default=2, help="for each measurement")
    parser.add_argument("--int8", type=Path, help="the model's INT8 export, to measure that too")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    peers = other_peers(given.cfg) + fused_peers("fused", given.cfg)
    to_serve = [
        ("fused", (*OURS, "--backend", "fused"), given.cfg, CONNECTIONS),
        ("TensorRT", (*OURS, "--backend", "tensorrt"), given.cfg, CONNECTIONS),
        ("the usual server", USUAL, given.cfg, CONNECTIONS[:3]),
    ]
    tune_fused(given.cfg)
    if given.int8:
        tune_fused(given.int8)
        peers += fused_peers("fused INT8", given.int8)
        to_serve.append(("fused INT8", (*OURS, "--backend", "fused"), given.int8, CONNECTIONS))
    networks, servers = measure_networks(peers, given.photo, given.seconds), {}
    print(*networks, sep="\n", flush=True)
    for name, command, model, connections in to_serve:
        with serving(command, model, given.photo) as server:
            servers[name] = sweep(server, given.photo, connections, given.seconds)
        print(name, servers[name], flush=True)
    (given.folder / "results.json").write_text(
        json.dumps({"networks": networks, "servers": servers})
    )
    plot(servers, f"{given.cfg.stem} over HTTP", given.folder / "latency.png")


if __name__ == "__main__":
    main()
