"""A cluster's part of a command's work. Ray Data starts one of these actors for each GPU."""

import logging
import os
import pickle
import socket
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow
import ray

from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.model import Model
from yoloserve.plugins.errors import Error

from ..errors import BadOption
from ..imaging.decode import silence_decoders
from ..pipeline.local import LocalPipeline
from ..pool.child import ChildEnded, Logged
from ..pool.helper import Results, in_messages
from ..pool.machine import MachinePool
from ..pool.pool import ModelSource, Work
from ..settings import Settings


@dataclass(frozen=True)
class PoolSetup:
    work: Work[Any, Any]
    chunk: int
    models: Sequence[ModelSource]
    imports: str
    is_large: bool
    working_folder: str
    samples: Sequence[tuple[str, int]]  # the paths and sizes of some of the inputs


class NodePool(logging.Handler):
    """It passes warnings on with the results."""

    def __init__(self, setup: PoolSetup) -> None:
        super().__init__(logging.WARNING)
        logging.getLogger("yoloserve").addHandler(self)
        silence_decoders()
        self._setup = setup
        self._logged: list[Logged] = []
        self._pool: MachinePool | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self._logged.append(Logged(record.levelno, record.getMessage()))

    def __call__(self, block: pyarrow.Table) -> Iterator[pyarrow.Table]:
        """A row's `pieces` are pickled lists of items. The rows that it gives are messages."""
        for pieces in block["pieces"].to_pylist():
            for results in in_messages(self._results(pieces)):
                if isinstance(results.error, ChildEnded):  # as when its node is shutting down
                    raise results.error
                yield self._row(results)

    def _results(self, pieces: list[bytes]) -> Iterator[object]:
        self._pool = self._pool or self._open()  # Ray would bury an error of `__init__`
        items = chain.from_iterable(map(pickle.loads, pieces))
        for group in self._pool.map(self._setup.work, items, self._setup.chunk):
            yield from group

    def _row(self, results: Results) -> pyarrow.Table:
        logged, self._logged = self._logged, []
        return pyarrow.table({"message": [pickle.dumps((logged, results))]})

    def _open(self) -> MachinePool:
        given = self._setup
        with suppress(OSError):  # only relative paths need it, and those are then not found
            os.chdir(given.working_folder)
        try:
            _require_files(given.samples)
            models = [source.open() for source in given.models]
        except (Error, OSError) as error:
            raise BadOption(
                f"on the node {socket.gethostname()}, {error}. With --ray-address, every node "
                "needs the inputs and the model's files under the same paths"
            ) from None
        here = ray.get_runtime_context().get_node_id()
        (node,) = [one for one in ray.nodes() if one["NodeID"] == here]
        backend = choose_backend(given.models[0].settings.backend)
        gpus_of_node = int(node["Resources"].get("GPU", 0))
        pool = MachinePool(backend, _prepare, given.is_large, given.imports, gpus_of_node)
        for source, model in zip(given.models, models, strict=True):
            pool.load(source.settings, model)
        return pool


def _require_files(samples: Sequence[tuple[str, int]]) -> None:
    """Or a node without the shared volume would report each of its files as a bad one."""
    for path, size in samples:
        if not os.path.isfile(path):
            raise BadOption(f"there is no file {path}")
        if os.path.getsize(path) != size:
            raise BadOption(f"{path} is another file")


def _prepare(settings: Settings, model: Model) -> LocalPipeline:
    backend = choose_backend(settings.backend)
    if ray.get_gpu_ids() and not backend.gpus:
        host = socket.gethostname()
        logging.getLogger(__name__).warning("the node %s uses its CPU: %s", host, backend.reason)
    return LocalPipeline(
        model,
        backend,
        settings.options,
        preprocess=settings.preprocess,
        max_pixels=settings.max_pixels,
    )
