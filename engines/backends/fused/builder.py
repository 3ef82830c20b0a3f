"""Builds a plan's program: compiles its steps' tiles, and takes the fastest on the GPU."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from yoloserve.plugins.cuda import Gpu

from ...errors import EngineError
from ...graph.outputs import Head
from .arguments import Call, Struct
from .calls import Layout, flatten
from .compiler import Progress, compile_kernels, kernel_key
from .hopper import calls as hopper
from .planner.steps import Decode, Plan
from .program import PROGRAM, WEIGHTS, Decoding, Kernel, Launch, Program, Schedule
from .runner import FusedRunner, LoadedProgram
from .tiles import Tile, candidates
from .weights import Weights

# A tile is launched again and again for about this long. With less, the time is the CPU's.
TIMED_SECONDS = 200e-6
LEAST_REPEATS = 4


class Builder:
    """Each way to build gives the members of an engine file."""

    def __init__(self, plan: Plan, batch_sizes: Sequence[int], on_progress: Progress) -> None:
        self._plan = plan
        self._weights = Weights(plan)
        self._layouts = {size: Layout(plan, self._weights, size) for size in batch_sizes}
        self._on_progress = on_progress
        self._tiles: list[list[Tile | hopper.HopperTile]] = [
            [*candidates(step)] for step in plan.steps
        ]

    def build_untimed(self, capability: tuple[int, int]) -> dict[str, bytes]:
        """For a GPU that is not at hand. Each step has its first tile."""
        self._tiles = [tiles[:1] for tiles in self._tiles]
        return self._members(self._program(self._compile(capability), choose=_first))

    def build_timed(
        self, gpu: Gpu, heads: Sequence[Head], pictures: np.ndarray
    ) -> dict[str, bytes]:
        """A kernel's time depends on its data, so `pictures` should be lifelike."""
        # On yolov4, Triton's tiles gain nothing beside Hopper's kernel, and compile far slower.
        self._tiles = [[*(hopper.candidates(s, gpu) or candidates(s))] for s in self._plan.steps]
        compiled = self._compile(gpu.capability)
        kernels = {key: kernel for key, kernel in compiled.items() if kernel.fits(gpu)}
        trial = self._program(kernels, choose=_first).model_copy(update={"kernels": kernels})
        with FusedRunner(LoadedProgram(gpu, trial, self._weights.data), heads) as runner:
            runner.run(pictures[np.arange(runner.batch_sizes[-1]) % len(pictures)])
            return self._members(self._program(kernels, choose=_Timer(runner).fastest))

    def _compile(self, capability: tuple[int, int]) -> dict[str, Kernel]:
        layout = next(iter(self._layouts.values()))  # the batch size changes no machine code
        calls = [
            layout.call(index, tile, range(1))
            for index, tiles in enumerate(self._tiles)
            for tile in tiles
        ]
        return compile_kernels(calls, capability, self._on_progress)

    def _program(
        self, kernels: Mapping[str, Kernel], choose: Callable[[list[Launch]], Launch]
    ) -> Program:
        schedules = {}
        for size, layout in self._layouts.items():
            launches = []
            for index, images in layout.arena.rounds(size):
                options = (_launch(layout.call(index, tile, images)) for tile in self._tiles[index])
                if not (fitting := [one for one in options if one.kernel in kernels]):
                    raise EngineError(f"no kernel for step {index} fits this GPU's on-chip memory")
                launches.append(choose(fitting))
            heads = [layout.arena.offset(output) for output in self._plan.outputs]
            schedules[size] = Schedule(
                launches=launches, arena_bytes=layout.arena.size, heads=heads
            )
        used = {launch.kernel for schedule in schedules.values() for launch in schedule.launches}
        return Program(
            input_shape=self._plan.input.shape,
            kernels={key: kernels[key] for key in sorted(used)},
            schedules=schedules,
            decoding=_decoding(self._plan),
        )

    def _members(self, program: Program) -> dict[str, bytes]:
        return {PROGRAM: program.model_dump_json().encode(), WEIGHTS: bytes(self._weights.data)}


class _Timer:
    """Launches that differ only in their addresses are timed once."""

    def __init__(self, runner: FusedRunner) -> None:
        self._runner = runner
        self._known: dict[tuple, float] = {}

    def fastest(self, launches: list[Launch]) -> Launch:
        return min(launches, key=self._seconds)

    def _seconds(self, launch: Launch) -> float:
        key = (launch.kernel, *_sizes(launch))
        if key not in self._known:
            work = self._runner.launcher(launch)
            seconds = self._runner.stream.time(work, LEAST_REPEATS)
            if (repeats := round(TIMED_SECONDS / seconds)) > 2 * LEAST_REPEATS:
                seconds = self._runner.stream.time(work, repeats)
            self._known[key] = seconds
        return self._known[key]


def _decoding(plan: Plan) -> Decoding | None:
    if not isinstance(last := plan.steps[-1], Decode):
        return None
    shapes = [output.shape for output in plan.outputs]
    return Decoding(heads=shapes, predictions=(sum(last.areas), 5 + last.classes))


def _sizes(launch: Launch) -> list[int]:
    groups = (one.members if isinstance(one, Struct) else [one] for one in launch.arguments)
    return [value for group in groups for value in group if isinstance(value, int)]


def _first(launches: list[Launch]) -> Launch:
    return launches[0]


def _launch(call: Call) -> Launch:
    values = [value for _, value in flatten(tuple(call.arguments.values()))]
    return Launch(kernel=kernel_key(call), blocks=call.blocks, arguments=values)
