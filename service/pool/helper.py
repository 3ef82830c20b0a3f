"""What runs in a pool's processes: a helper's tasks, or a further GPU's models."""

import asyncio
import pickle
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.plugins.errors import Error

from ..imaging.decode import silence_decoders
from ..pipeline.gpu.batcher import GpuBatcher
from ..pipeline.intake import LargeImages
from ..pipeline.local import LocalPipeline
from ..pipeline.pipeline import Pipeline
from ..server.worker.link import WorkerLink
from ..server.worker.listener import Listener
from ..server.worker.wire import WorkerAddress
from ..tuning import tune_process
from .child import Parent
from .pool import ModelSource

LEAST_AHEAD = 48  # images of one helper
MESSAGE_BYTES, MESSAGE_SECONDS = 1 << 20, 0.2  # results go when they are so many, or so old


class Results(NamedTuple):
    """Some of a task's."""

    pickles: list[bytes]
    is_last: bool = False
    error: Exception | None = None


class Link(NamedTuple):
    """Tells a helper where its GPU is."""

    address: str
    models: int
    helpers: int  # that share the GPU
    max_pixels: int
    linger: float


def run_tasks(parent: Parent) -> None:
    silence_decoders()
    tune_process()
    pipelines: list[Pipeline] = []
    while True:
        if isinstance(order := parent.receive(), Link):
            pipelines = _linked(*order)
            continue
        work, items = order
        with closing(work(pipelines, items)) as results:
            for message in in_messages(results):
                parent.send(message)


def _linked(
    address: str, models: int, helpers: int, max_pixels: int, linger: float
) -> list[Pipeline]:
    loop, large_images = asyncio.new_event_loop(), LargeImages()
    threading.Thread(target=loop.run_forever, name="links", daemon=True).start()
    worker, pipelines = WorkerAddress(lambda: address, loop, linger), []
    for number in range(models):
        link = WorkerLink.open(worker, str(number))
        assert link
        fallbacks = Fallbacks(link.model.name)
        batcher = GpuBatcher(link.model, link, fallbacks)
        # A longer queue only slows its executor. At any time, some helpers have nothing in it.
        ahead = max(LEAST_AHEAD, 3 * link.info.images_ahead // helpers)
        batcher.info = replace(link.info, images_ahead=ahead)
        pipelines.append(Pipeline(link.model, batcher, fallbacks, max_pixels, large_images))
    return pipelines


def map_all(
    function: Callable[[Any], Any], pipelines: object, items: Iterable[Any]
) -> Generator[list[Any], None, None]:
    """A pool's work. Its results are one list, which is quicker to unpickle than many."""
    yield list(map(function, items))


def in_messages(results: Iterator[object]) -> Iterator[Results]:
    pickles: list[bytes] = []
    size, since = 0, time.monotonic()
    try:
        for result in results:
            pickles.append(pickle.dumps(result, pickle.HIGHEST_PROTOCOL))
            size += len(pickles[-1])
            if size >= MESSAGE_BYTES or time.monotonic() - since >= MESSAGE_SECONDS:
                yield Results(pickles)
                pickles, size, since = [], 0, time.monotonic()
    except Exception as error:
        error.add_note(f"In a helper:\n{traceback.format_exc()}")
        yield Results(pickles, is_last=True, error=error)
    else:
        yield Results(pickles, is_last=True)


def listen(pipelines: Sequence[LocalPipeline]) -> Listener:
    by_number = {str(number): pipeline for number, pipeline in enumerate(pipelines)}
    listener = Listener(lambda: by_number, users={})
    listener.start()
    return listener


def serve_gpu(sources: Sequence[ModelSource], parent: Parent) -> None:
    """On the one GPU that this process sees. The parent gets its address, or an error."""
    try:
        parent.send(listen([_on_gpu(source) for source in sources]).address)
    except (Error, OSError) as error:
        parent.send(error)
    threading.Event().wait()


def _on_gpu(source: ModelSource) -> LocalPipeline:
    settings = source.settings
    backend = choose_backend(settings.backend)
    pipeline = LocalPipeline(
        source.open(), backend, settings.options, preprocess=settings.preprocess
    )
    if not pipeline.executor:
        raise EngineError(f"it cannot run {pipeline.model.name}: {backend.reason}")
    return pipeline
