"""The pool of one machine. It hands out tasks, and puts their results in order."""

import logging
import pickle
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from multiprocessing.connection import wait
from typing import Any

from yoloserve.engines.backends.choice import Backend, visible_ids
from yoloserve.engines.cores import available_cores
from yoloserve.engines.model import Model

from ..pipeline.local import LocalPipeline
from ..server.sizing import CORES_FOR_REPLICAS, FOR_FAST_NETWORKS
from ..server.worker.listener import Listener
from ..settings import Settings
from ..tuning import tune_process
from .child import Child, ChildEnded, Logged
from .helper import Link, Results, listen, map_all, run_tasks, serve_gpu
from .pool import CHUNK, Item, ModelSource, Pool, Result, Work, chunks

log = logging.getLogger(__name__)

TASKS_EACH = 2  # so that a helper never waits for its next
SMALL_STEPS = 512  # items in a task of `map_here`
# Each message takes time from an executor's one thread, so a helper's records wait for others:
# pictures until the executor gets at most this many messages a second, and frames only briefly.
MOST_MESSAGES, FRAME_SECONDS = 800, 0.003
HELD_BYTES = 64 << 20  # of results that wait for earlier ones


@dataclass
class _Task:
    helper: Child
    arrived: deque[Results] = field(default_factory=deque)


class MachinePool(Pool):
    """Without helpers, the work runs in this process."""

    def __init__(
        self,
        backend: Backend,
        prepare: Callable[[Settings, Model], LocalPipeline],
        is_large: bool,
        imports: str,
        all_gpus: int = 0,
    ) -> None:
        """Only a job that `is_large` repays the start of helpers. `imports` is its work's module.

        On a CPU the network takes all the cores anyway. The links to a GPU need Linux.
        `all_gpus` share the cores, if that is more than this process sees.
        """
        self._prepare = prepare
        self._pipelines: list[LocalPipeline] = []
        self._models: list[tuple[Settings, Model]] = []
        self._listener: Listener | None = None
        gpus = backend.gpus if is_large and sys.platform == "linux" else ()
        each = int(CORES_FOR_REPLICAS * available_cores() / max(1, len(gpus), all_gpus))
        self._helpers_each = max(1, min(each, FOR_FAST_NETWORKS))
        # NumPy would start a thread for each core in each helper.
        new_helper = partial(Child, imports, {"OPENBLAS_NUM_THREADS": "1"})
        # Each with the tasks that it has yet to finish.
        self._helpers = {
            new_helper(): deque[_Task]() for _ in range(self._helpers_each * len(gpus))
        }
        for helper in self._helpers:
            helper.send(run_tasks)
        self._linked: list[Child] = []  # the helpers whose GPU is ready, GPU by GPU
        self._starting_gpus = {
            Child(serve_gpu.__module__, {"CUDA_VISIBLE_DEVICES": name}): name
            for name in visible_ids(gpus[1:])
        }
        self._children = [*self._helpers, *self._starting_gpus]
        if gpus:
            tune_process()
        self._held_bytes, self._linger = 0, 0.0
        self._logged: set[Logged] = set()

    def load(self, settings: Settings, model: Model) -> None:
        self._pipelines.append(pipeline := self._prepare(settings, model))
        self._models.append((settings, model))
        if not pipeline.executor:
            self._end_children()

    def map(
        self, work: Work[Item, Result], items: Iterable[Item], chunk: int = CHUNK
    ) -> Generator[list[Result], None, None]:
        if not self._children:
            with closing(work(self._pipelines, items)) as results:
                yield from ([result] for result in results)
            return
        if not self._listener:
            self._linger = FRAME_SECONDS if chunk == 1 else self._helpers_each / MOST_MESSAGES
            self._start()
        free = self._free_for_long if chunk == 1 else partial(self._free_for_short, self._linked)
        yield from self._in_order(((work, some) for some in chunks(items, chunk)), free)

    def map_here(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterable[Result]:
        if not self._children:
            return map(function, items)
        messages = ((partial(map_all, function), some) for some in chunks(items, SMALL_STEPS))
        groups = self._in_order(messages, partial(self._free_for_short, self._helpers))
        return chain.from_iterable(chain.from_iterable(groups))

    def _in_order(
        self, messages: Iterator[object], free: Callable[[], Child | None]
    ) -> Iterator[list[Any]]:
        started = deque[_Task]()
        while True:
            started += self._hand_out(messages, free)
            if not started:
                return
            while started and started[0].arrived:
                some = started[0].arrived.popleft()
                self._held_bytes -= sum(map(len, some.pickles))
                if some.is_last:
                    started.popleft()
                yield list(map(pickle.loads, some.pickles))
                if some.error:
                    raise some.error
            if started:
                self._receive(awaited=started[0].helper)

    def _start(self) -> None:
        """Only now do the other GPUs load, so that they find the engines in the cache."""
        self._listener = listen(self._pipelines)
        self._link_helpers(self._listener.address)
        for gpu in self._starting_gpus:
            sources = [ModelSource.of(settings, model) for settings, model in self._models]
            gpu.send(partial(serve_gpu, sources))

    def _link_helpers(self, address: str) -> None:
        models, max_pixels = len(self._models), self._models[0][0].max_pixels
        for helper in list(self._helpers)[len(self._linked) :][: self._helpers_each]:
            helper.send(Link(address, models, self._helpers_each, max_pixels, self._linger))
            self._linked.append(helper)

    def _hand_out(
        self, messages: Iterator[object], free: Callable[[], Child | None]
    ) -> Iterator[_Task]:
        while self._held_bytes < HELD_BYTES and (helper := free()):
            if not (message := next(messages, None)):
                return
            helper.send(message)
            self._helpers[helper].append(task := _Task(helper))
            yield task

    def _free_for_short(self, helpers: Iterable[Child]) -> Child | None:
        helper = min(helpers, key=self._load)
        return helper if self._load(helper) < TASKS_EACH else None

    def _free_for_long(self) -> Child | None:
        """An idle one of the least busy GPU. Tasks are kept back for GPUs that are starting."""
        helpers = min(chunks(self._linked, self._helpers_each), key=self._load_of_all)
        if self._starting_gpus and self._load_of_all(helpers):
            return None
        return next((one for one in helpers if not self._load(one)), None)

    def _load(self, helper: Child) -> int:
        return len(self._helpers[helper])

    def _load_of_all(self, helpers: Iterable[Child]) -> int:
        return sum(map(self._load, helpers))

    def _receive(self, awaited: Child) -> None:
        """With too much held, the others are left to wait in their `send`."""
        is_full = self._held_bytes >= HELD_BYTES
        senders: list[Any] = [awaited] if is_full else self._children
        for child in wait(senders):
            assert isinstance(child, Child)
            if child in self._starting_gpus:
                self._hear_from_gpu(child)
            elif isinstance(message := child.receive(), Logged):
                self._log_once(message)
            else:
                tasks = self._helpers[child]
                (tasks.popleft() if message.is_last else tasks[0]).arrived.append(message)
                self._held_bytes += sum(map(len, message.pickles))

    def _hear_from_gpu(self, gpu: Child) -> None:
        """One that cannot start, as when another program has its memory, is no reason to stop."""
        try:
            message = gpu.receive()
        except ChildEnded as error:
            message = error
        if isinstance(message, Logged):
            self._log_once(message)
        elif isinstance(message, Exception):
            log.warning("GPU %s is not used: %s", self._starting_gpus.pop(gpu), message)
            self._children.remove(gpu)
            gpu.close()
        else:
            log.info("GPU %s takes part", self._starting_gpus.pop(gpu))
            self._link_helpers(message)

    def _log_once(self, message: Logged) -> None:
        """Each helper has the same to say about a fallback."""
        if message not in self._logged:
            self._logged.add(message)
            log.log(message.level, "%s", message.text)

    def _end_children(self) -> None:
        for child in self._children:
            child.kill()
        while self._children:
            self._children.pop().close()

    def close(self) -> None:
        self._end_children()
        if self._listener:
            self._listener.close()
            self._listener.join()
        for pipeline in self._pipelines:
            pipeline.close()
