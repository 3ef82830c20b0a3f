"""`--ray-address` for the commands: Ray Data spreads their work over a cluster's nodes.

Results come in order. So after the loss of a node, a new run goes on from the first block that is
missing. Left to Ray, the lost node's blocks would wait for a GPU to become free for their actor,
and the other actors hold all of those.
"""

import logging
import math
import os
import pickle
import socket
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import pyarrow
import ray.data
from ray.exceptions import RayError

from yoloserve.engines.errors import EngineError
from yoloserve.engines.model import Model

from ..errors import BadOption
from ..pipeline.int8 import check_precision
from ..pool.child import Logged
from ..pool.helper import Results
from ..pool.pool import CHUNK, Item, ModelSource, Pool, Result, Work, chunks
from ..settings import Settings
from . import internals
from .node_pool import NodePool, PoolSetup
from .server import cause, join_cluster

log = logging.getLogger(__name__)

PIECES_IN_CHUNK = 4  # a block's helpers finish together only if their tasks are small
# In a block, which is what an actor is given at a time: about a second's work, or more.
MOST_CHUNKS = {"GPU": 32, "CPU": 0.5}
BLOCKS_EACH = 4  # at least, for each actor
OUTPUT_BYTES = 8 << 20  # an actor passes its results on when it has so many
# With no block finished. One loss can take two, as a run may start before Ray knows of it.
ATTEMPTS = 5
CONNECT_SECONDS = 10

Block = list[bytes]  # pickled lists of items


class ClusterPool(Pool):
    def __init__(
        self, settings: Settings, is_large: bool, imports: str, samples: Sequence[Path]
    ) -> None:
        """`samples` are some of the inputs, by which a node sees whether it has them."""
        os.environ["RAY_DATA_USAGE_DISABLED"] = "1"  # it would ask a Prometheus on this host
        internals.keep_off_stdout()
        _require_head(str(settings.ray_address))
        joined, gpus = join_cluster(settings, log_to_driver=False)
        self._backend, self._resource = joined.backend, "GPU" if gpus else "CPU"
        self._is_large, self._imports = is_large, imports
        self._samples = [(str(one), one.stat().st_size) for one in samples if os.path.isfile(one)]
        self._models: list[ModelSource] = []
        self._logged: set[Logged] = set()
        self._is_closed = False
        if ray.available_resources().get(self._resource, 0) < max(self._actors()[1].values()):
            log.warning("other work has the cluster's %ss; this waits for its turn", self._resource)

        logging.getLogger("ray.data").setLevel(logging.CRITICAL)  # its errors are raised too
        context = ray.data.DataContext.get_current()
        context.execution_options.preserve_order = True
        context.target_max_block_size = OUTPUT_BYTES
        context.enable_progress_bars = context.print_on_execution_start = False
        context.execution_no_progress_timeout_s = -1  # one long video may take hours

    def load(self, settings: Settings, model: Model) -> None:
        """The nodes prepare it. What is wrong with its weights shows here."""
        check_precision(model, settings.options)
        model.network()
        on_nodes = settings.model_copy(update={"backend": self._backend})
        self._models.append(ModelSource.of(on_nodes, model))

    def map(
        self, work: Work[Item, Result], items: Iterable[Item], chunk: int = CHUNK
    ) -> Generator[list[Result], None, None]:
        piece = math.ceil(chunk / PIECES_IN_CHUNK)
        given = (self._models, self._imports, self._is_large, os.getcwd(), self._samples)
        setup = PoolSetup(work, piece, *given)
        pieces = [pickle.dumps(some) for some in chunks(items, piece)]
        even = math.ceil(len(pieces) / (BLOCKS_EACH * self._actors()[0]))
        most = int(MOST_CHUNKS[self._resource] * chunk / piece)
        blocks = chunks(pieces, max(1, min(even, most)))
        return each_once(partial(self._run_unless_closed, setup), blocks)

    def _run_unless_closed(
        self, setup: PoolSetup, blocks: Sequence[Block]
    ) -> Generator[Results, None, None]:
        """After a signal, `track` closes the pool while a thread still waits for results."""
        try:
            yield from self._run(setup, blocks)
        except RayError:
            if self._is_closed:
                raise EngineError("the pool is closed") from None
            raise

    def _run(self, setup: PoolSetup, blocks: Sequence[Block]) -> Generator[Results, None, None]:
        count, needs = self._actors()
        count = min(count, len(blocks))
        rows = [{"pieces": pieces} for pieces in blocks]
        messages = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
            NodePool,
            fn_constructor_args=[setup],
            batch_size=1,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=count, max_size=count),
            scheduling_strategy="SPREAD",
            max_restarts=0,
            **needs,
        )
        for batch in messages.iter_batches(batch_size=None, batch_format="pyarrow"):
            assert isinstance(batch, pyarrow.Table)
            for logged, results in map(pickle.loads, batch["message"].to_pylist()):
                for line in logged:
                    if line not in self._logged:
                        self._logged.add(line)
                        log.log(line.level, "%s", line.text)
                yield results

    def _actors(self) -> tuple[int, dict[str, Any]]:
        """How many the cluster has room for now, and what each asks for."""
        nodes = [one["Resources"].get(self._resource, 0) for one in ray.nodes() if one["Alive"]]
        if not (amounts := [int(amount) for amount in nodes if amount >= 1]):
            raise EngineError(f"no node of the Ray cluster has a {self._resource}")
        if self._resource == "GPU":
            return sum(amounts), {"num_gpus": 1, "num_cpus": 0}
        return len(amounts), {"num_cpus": min(amounts)}  # a pipeline takes all of a node's cores

    def close(self) -> None:
        self._is_closed = True
        ray.shutdown()


def _require_head(address: str) -> None:
    """Ray would go on trying for minutes."""
    host, _, port = address.rpartition(":")
    if host and port.isdecimal():
        try:
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
        except (OSError, OverflowError) as error:
            raise BadOption(f"cannot join Ray at {address}: {error}") from None


def each_once(
    run: Callable[[Sequence[Block]], Generator[Results, None, None]], all_blocks: Iterable[Block]
) -> Generator[list[Any], None, None]:
    """The blocks' results. After a run that Ray has broken off, the next gets what is left."""
    blocks, failures = deque(all_blocks), 0
    while blocks:
        try:
            with closing(run(list(blocks))) as messages:
                while blocks:
                    yield from _once_whole(messages)
                    blocks.popleft()
                    failures = 0
        except RayError as error:
            if (failures := failures + 1) == ATTEMPTS:
                raise EngineError(f"the cluster keeps failing: {cause(str(error))}") from None
            log.warning("doing a lost part of the work again: %s", cause(str(error)))


def _once_whole(messages: Iterator[Results]) -> Iterator[list[Any]]:
    """The next block's results. None goes out before the last is here, or it might go out twice."""
    with SpooledTemporaryFile(OUTPUT_BYTES) as held:
        count, is_last = 0, False
        while not is_last:
            pickles, is_last, error = next(messages)
            pickle.dump(pickles, held)
            count += 1
        held.seek(0)
        for _ in range(count):
            yield list(map(pickle.loads, pickle.load(held)))
    if error:
        raise error
