"""Compares the fused backend with TensorRT on other tools' ONNX files, decoding included.

    python -m tools.peers.families PHOTO.jpg MODEL.onnx...

Needs a GPU. TensorRT runs each file's own graph in FP16. Each side is taken at its best batch, on
one stream and on two.
"""

from functools import partial
from pathlib import Path

import typer

from .networks import Peer, fused, measure_networks, tensorrt_on_the_file

BATCHES = (16, 32)
SIDES = {
    "fused": partial(fused, streams=2, decode=True, max_batch=max(BATCHES)),
    "TensorRT": partial(tensorrt_on_the_file, streams=2),
}


def main(photo: Path, models: list[Path], seconds: float = 0.5) -> None:
    peers = [
        Peer(f"{model.name}, {side}", model, batch, prepare)
        for model in models
        for side, prepare in SIDES.items()
        for batch in BATCHES
    ]
    results = measure_networks(peers, photo, seconds)
    print(*results, sep="\n")
    for model in models:
        for name, key in (("one stream", "on_one_stream"), ("two streams", "per_second")):
            ours, theirs = (_best(results, f"{model.name}, {side}", key) for side in SIDES)
            ratio = f"{ours / theirs:.2f} times" if ours and theirs else "one side failed"
            print(f"{model.name}, {name}: fused {ours:.0f}, TensorRT {theirs:.0f}; {ratio}")


def _best(results: list[dict], peer: str, key: str) -> float:
    return max(result.get(key, 0) for result in results if result["peer"] == peer)


if __name__ == "__main__":
    typer.run(main)
