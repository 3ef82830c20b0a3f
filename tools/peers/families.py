"""Compares the fused backend with TensorRT on other tools' ONNX files, decoding included.

    python -m tools.peers.families PHOTO.jpg MODEL.onnx...

Needs a GPU. TensorRT runs each file's own graph in FP16. Each side is taken at its best batch.
"""

from functools import partial
from pathlib import Path

import typer

from .networks import Peer, fused, measure_networks, tensorrt_on_the_file, tune_fused

BATCHES = (16, 32)
STREAMS = {"one stream": 1, "two streams": 2}


def peers_for(model: Path) -> list[Peer]:
    sides = {
        "fused": partial(fused, decode=True, max_batch=max(BATCHES)),
        "TensorRT": tensorrt_on_the_file,
    }
    return [
        Peer(f"{side}, {name}", model, batch, partial(prepare, streams=streams))
        for side, prepare in sides.items()
        for name, streams in STREAMS.items()
        for batch in BATCHES
    ]


def main(photo: Path, models: list[Path], seconds: float = 0.5) -> None:
    for model in models:
        tune_fused(model, max(BATCHES))
        results = measure_networks(peers_for(model), photo, seconds)
        print(*results, sep="\n")
        for name in STREAMS:
            ours, theirs = (_best(results, f"{side}, {name}") for side in ("fused", "TensorRT"))
            ratio = f"{ours / theirs:.2f} times" if ours and theirs else "one side failed"
            rates = f"fused {ours:.0f} a second, TensorRT {theirs:.0f}"
            print(f"{model.name}, {name}: {rates}; {ratio}", flush=True)


def _best(results: list[dict], peer: str) -> float:
    return max(result.get("per_second", 0) for result in results if result["peer"] == peer)


if __name__ == "__main__":
    typer.run(main)
