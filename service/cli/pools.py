"""Where a command's work on its files runs."""

from contextlib import closing

from yoloserve.engines.backends.choice import choose_backend

from ..pool.machine import MachinePool
from ..pool.pool import Pool
from ..settings import Settings
from . import common

MANY_PICTURES = 1000  # one process is done with fewer before others have started


def open_pool(settings: Settings, is_large: bool, imports: str) -> closing[Pool]:
    """`imports` is the module of the work."""
    backend = choose_backend(settings.backend)
    return closing(MachinePool(backend, common.pipeline_of, is_large, imports))
