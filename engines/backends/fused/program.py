"""What a build leaves: machine code, and the launches for each batch size."""

from pydantic import BaseModel, ConfigDict

from yoloserve.plugins.cuda import Gpu

from .arguments import Argument

PROGRAM, WEIGHTS = "program.json", "weights.bin"  # members of an engine file


class Kernel(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    name: str
    cubin: bytes
    threads: int
    shared_bytes: int
    starts_early: bool  # it waits by itself for the kernel before it
    tensor_memory: int = 0  # columns

    def fits(self, gpu: Gpu) -> bool:
        """Triton checks these limits when it loads a kernel, but we load them ourselves."""
        return self.shared_bytes <= gpu.shared_memory and self.tensor_memory <= gpu.tensor_memory


class Launch(BaseModel):
    kernel: str  # a key of the program's kernels
    blocks: int
    arguments: list[Argument]


class Schedule(BaseModel):
    """The work for one batch size."""

    launches: list[Launch]
    arena_bytes: int
    heads: list[int]  # each raw head's offset in the arena; it has its channels last


class Decoding(BaseModel):
    """Of a program whose last launch writes the predictions. YoloLayer follows any other."""

    heads: list[tuple[int, int, int]]  # each one's channels, height and width
    predictions: tuple[int, int]  # their shape for an image


class Program(BaseModel):
    input_shape: tuple[int, int, int]
    kernels: dict[str, Kernel]
    schedules: dict[int, Schedule]  # by batch size
    decoding: Decoding | None = None
