"""Runs a program on a stream, with memory of its own. Runners of one program work side by side."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from yoloserve.plugins import cuda
from yoloserve.plugins.cuda.kernels import CompiledKernel
from yoloserve.plugins.layers.layer import FLOAT16

from ...model import Head
from ..runner import GpuRunner
from .arguments import Pointer
from .program import PROGRAM, WEIGHTS, Launch, Program

SCRATCH_POINTERS = 2  # Triton adds these parameters to each kernel. Ours use no scratch memory.


class LoadedProgram:
    """Kernels and weights on a GPU. They are freed when the last of their runners is closed."""

    def __init__(self, gpu: cuda.Gpu, program: Program, weights: bytes | bytearray) -> None:
        gpu.activate()
        self.gpu = gpu
        self.program = program
        self.kernels = {
            key: CompiledKernel(kernel.cubin, kernel.name, kernel.threads, kernel.shared_bytes)
            for key, kernel in program.kernels.items()
        }
        self._memory = cuda.Stream()
        self.weights = self._memory.empty((len(weights),), np.uint8)
        self._memory.upload(self.weights, np.frombuffer(weights, np.uint8))
        self._memory.wait()

    @classmethod
    def from_members(
        cls, gpu: cuda.Gpu, members: Mapping[str, bytes], batch_sizes: Collection[int]
    ) -> "LoadedProgram":
        """From an engine file, for those of its batch sizes."""
        program = Program.model_validate_json(members[PROGRAM])
        program.schedules = {size: program.schedules[size] for size in batch_sizes}
        return cls(gpu, program, members[WEIGHTS])

    def __del__(self) -> None:
        if hasattr(self, "_memory"):
            self._memory.close()


class FusedRunner(GpuRunner):
    def __init__(self, loaded: LoadedProgram, heads: Sequence[Head]) -> None:
        loaded.gpu.activate()
        self.gpu = loaded.gpu
        self.stream = cuda.Stream()
        self.batch_sizes = sorted(loaded.program.schedules)
        self._loaded = loaded
        self._layers = [head.layer.to_channels_last() for head in heads]
        most = self.batch_sizes[-1]
        arena_bytes = max(schedule.arena_bytes for schedule in loaded.program.schedules.values())
        try:
            self.input = self.stream.zeros((most, *loaded.program.input_shape), np.float16)
            self._arena = self.stream.zeros((arena_bytes,), np.uint8)
            self.predictions = [
                self.stream.empty((most, layer.predictions, 5 + layer.numClasses), np.float32)
                for layer in self._layers
            ]
        except BaseException:
            self.close()
            raise

    def enqueue(self, batch: int) -> None:
        self.enqueue_network(batch)
        heads = self._heads(batch)
        for layer, head, decoded in zip(self._layers, heads, self.predictions, strict=True):
            layer.enqueue([head], decoded.first(batch), 0, self.stream.handle)

    def enqueue_network(self, batch: int) -> None:
        """Up to the raw heads."""
        for launch in self._loaded.program.schedules[batch].launches:
            self.launch(launch)

    def launch(self, launch: Launch) -> None:
        blocks = {"input": self.input, "arena": self._arena, "weights": self._loaded.weights}
        arguments = [
            np.uint64(blocks[value.block].address + value.offset)
            if isinstance(value, Pointer)
            else np.int32(value)
            for value in launch.arguments
        ]
        self.stream.launch(
            self._loaded.kernels[launch.kernel],
            arguments + [np.uint64(0)] * SCRATCH_POINTERS,
            blocks=launch.blocks,
            starts_early=self._loaded.program.kernels[launch.kernel].starts_early,
        )

    def raw_outputs(self, images: np.ndarray) -> list[np.ndarray]:
        self.run(images)
        heads = self._heads(self.batch_for(len(images)))
        arrays = (self.stream.download(head.first(len(images))) for head in heads)
        return [
            array[..., : layer.channels].transpose(0, 3, 1, 2).astype(np.float32)
            for array, layer in zip(arrays, self._layers, strict=True)
        ]

    def _heads(self, batch: int) -> list[cuda.Tensor]:
        offsets = self._loaded.program.schedules[batch].heads
        return [
            cuda.Tensor(
                self._arena.address + offset,
                (batch, layer.yoloHeight, layer.yoloWidth, layer.pitch),
                FLOAT16,
            )
            for offset, layer in zip(offsets, self._layers, strict=True)
        ]

    def close(self) -> None:
        self.gpu.activate()
        self.stream.close()
        vars(self).pop("_loaded", None)
