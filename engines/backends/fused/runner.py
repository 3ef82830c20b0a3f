"""Runs a program on a stream, with memory of its own. Runners of one program work side by side."""

import struct
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import numpy as np

from yoloserve.plugins import cuda
from yoloserve.plugins.cuda import tensor_maps
from yoloserve.plugins.cuda.kernels import CompiledKernel
from yoloserve.plugins.layers.layer import FLOAT16

from ...graph.outputs import Head
from ..runner import GpuRunner
from .arguments import ELEMENT_BYTES, Aligned, Argument, BoxMap, Pointer, Struct, WindowMap
from .planner.steps import round_up
from .program import PROGRAM, WEIGHTS, Launch, Program

# Triton adds two parameters to a kernel, for scratch memory that ours do not use. The driver reads
# only as many arguments as a kernel has.
SCRATCH_POINTERS = (bytes(8), bytes(8))


class LoadedProgram:
    """Kernels and weights on a GPU. They are freed when the last of their runners is closed."""

    def __init__(self, gpu: cuda.Gpu, program: Program, weights: bytes | bytearray) -> None:
        gpu.activate()
        self.gpu = gpu
        self.program = program
        self.kernels = {
            key: CompiledKernel(
                kernel.cubin,
                kernel.name,
                threads=kernel.threads,
                shared_bytes=kernel.shared_bytes,
                starts_early=kernel.starts_early,
            )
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
        if decoding := loaded.program.decoding:
            self._head_shapes, shapes = decoding.heads, [decoding.predictions]
        else:
            self._head_shapes = [(y.channels, y.yoloHeight, y.yoloWidth) for y in self._layers]
            shapes = [(layer.predictions, 5 + layer.numClasses) for layer in self._layers]
        most = self.batch_sizes[-1]
        arena_bytes = max(schedule.arena_bytes for schedule in loaded.program.schedules.values())
        try:
            self.input = self.stream.zeros((most, *loaded.program.input_shape), np.float16)
            self._arena = self.stream.zeros((arena_bytes,), np.uint8)
            self.predictions = [self.stream.empty((most, *shape), np.float32) for shape in shapes]
        except BaseException:
            self.close()
            raise

    def enqueue(self, batch: int, threshold: cuda.Tensor | None = None) -> None:
        self.enqueue_network(batch)
        heads = self._heads(batch)
        for index, layer in enumerate(self._layers):
            decoded = self.predictions[index].first(batch)
            layer.enqueue([heads[index]], decoded, 0, self.stream.handle, threshold)

    def enqueue_network(self, batch: int) -> None:
        """All but YoloLayer."""
        for launch in self._loaded.program.schedules[batch].launches:
            self.launcher(launch)()

    def launcher(self, launch: Launch) -> Callable[[], None]:
        arguments = [*map(self._pack, launch.arguments), *SCRATCH_POINTERS]
        kernel = self._loaded.kernels[launch.kernel]
        return partial(kernel.launch, arguments, blocks=launch.blocks, stream=self.stream.handle)

    def _pack(self, argument: Argument) -> bytes:
        match argument:
            case Pointer():
                return struct.pack("Q", self._address(argument))
            case Struct(members):
                values = [
                    self._address(one) if isinstance(one, Pointer) else one for one in members
                ]
                return struct.pack(f"{len(values)}q", *values)
            case BoxMap(data, sizes, strides, box):
                value_bytes = ELEMENT_BYTES[data.element]
                return tensor_maps.box_map(self._address(data), value_bytes, sizes, strides, box)
            case WindowMap():
                given = {name: value for name, value in vars(argument).items() if name != "data"}
                value_bytes = ELEMENT_BYTES[argument.data.element]
                return tensor_maps.window_map(self._address(argument.data), value_bytes, **given)
        return struct.pack("i", argument)

    def _address(self, pointer: Pointer) -> int:
        blocks = {"input": self.input, "arena": self._arena, "weights": self._loaded.weights}
        blocks["predictions"] = self.predictions[0]
        return blocks[pointer.block].address + pointer.offset

    def download_raw(self, images: int) -> list[np.ndarray]:
        heads = self._heads(self.batch_for(images))
        arrays = (self.stream.download(head.first(images)) for head in heads)
        return [
            array[..., :channels].transpose(0, 3, 1, 2).astype(np.float32)
            for array, (channels, _, _) in zip(arrays, self._head_shapes, strict=True)
        ]

    def _heads(self, batch: int) -> list[cuda.Tensor]:
        offsets = self._loaded.program.schedules[batch].heads
        return [
            cuda.Tensor(
                self._arena.address + offset,
                (batch, height, width, round_up(channels, Aligned.multiple)),
                FLOAT16,
            )
            for offset, (channels, height, width) in zip(offsets, self._head_shapes, strict=True)
        ]

    def close(self) -> None:
        self.gpu.activate()
        self.stream.close()
        vars(self).pop("_loaded", None)
