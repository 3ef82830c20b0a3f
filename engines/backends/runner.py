"""What every backend offers."""

from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np

from yoloserve.plugins import cuda


class Runner(Protocol):
    """Runs one model's network. Images are N x channels x height x width, in 0..1.

    A *prediction* is one box that the network proposes: left, top, width and height as fractions
    of the input, then its objectness, then each class's probability.
    """

    def run(self, images: np.ndarray) -> np.ndarray:
        """N x predictions x (5 + classes)."""

    def outputs(self, images: np.ndarray) -> list[np.ndarray]:
        """Of one run: the model's raw outputs, and last the predictions that are made of them."""

    def close(self) -> None:
        """Free its threads, streams, graphs and memory."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class GpuRunner(Runner, Protocol):
    """A runner whose input and output can stay on the GPU. It takes one batch at a time."""

    gpu: cuda.Gpu
    stream: cuda.Stream
    batch_sizes: Sequence[int]  # ascending; the tensors below hold the largest
    input: cuda.Tensor
    predictions: Sequence[cuda.Tensor]  # one for each head, N x predictions x (5 + classes)

    def enqueue(self, batch: int, threshold: cuda.Tensor | None = None) -> None:
        """Put the work from the first `batch` images of `input` to their `predictions` on `stream`.

        It only launches, so it can be recorded in a CUDA graph. `threshold` holds one FP32 value,
        which may change between a graph's runs. Where a box's objectness does not exceed it, its
        class probabilities may be left as they were. Those are most of the bytes of `predictions`.
        """

    def batch_for(self, images: int) -> int:
        """The smallest batch size that holds that many."""
        return next(size for size in self.batch_sizes if size >= images)

    def run(self, images: np.ndarray) -> np.ndarray:
        self.gpu.activate()
        self.stream.upload(self.input, images)
        self.enqueue(self.batch_for(len(images)))
        heads = [self.stream.download(head.first(len(images))) for head in self.predictions]
        return np.concatenate(heads, axis=1)

    def outputs(self, images: np.ndarray) -> list[np.ndarray]:
        predictions = self.run(images)
        return [*self.download_raw(len(images)), predictions]

    def download_raw(self, images: int) -> list[np.ndarray]:
        """The raw outputs of the last batch, which had so many images."""

    def download_predictions(self, index: int) -> np.ndarray:
        """Those of one image of the last batch."""
        return np.concatenate([self.stream.download(head[index]) for head in self.predictions])
