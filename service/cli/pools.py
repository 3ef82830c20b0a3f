"""Where a command's work on its files runs."""

import os
from collections.abc import Iterable
from contextlib import closing
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Option

from yoloserve.engines.backends.choice import choose_backend

from ..errors import BadOption
from ..extras import install_command
from ..pool.machine import MachinePool
from ..pool.pool import Pool
from ..settings import Settings
from . import common, signals

MANY_PICTURES = 1000  # one process is done with fewer before others have started
SAMPLES = 20

RayAddressOption = Annotated[
    str | None, Option(help="Spread the work over this Ray cluster, whose nodes have the files.")
]


def open_pool(
    settings: Settings,
    ray_address: str | None,
    imports: str,
    files: Iterable[Path],
    count: int,
    many: int | None = None,
) -> closing[Pool]:
    """For `count` files, of which `many` repay starting helpers. `imports` is the work's module.

    YOLOSERVE_RAY_ADDRESS is left to `serve`, as its cluster may not have these files.
    """
    is_large = count >= (many or MANY_PICTURES)
    if not ray_address:
        backend = choose_backend(settings.backend)
        return closing(MachinePool(backend, common.pipeline_of, is_large, imports))
    if not all(map(find_spec, ["ray", "pandas", "pyarrow"])):
        raise BadOption(f"--ray-address needs Linux and Ray Data: {install_command('cluster')}")
    if ray_address.startswith("ray://"):
        raise BadOption(
            "Ray Data does not work through ray://. Run this on a node of the cluster, with "
            "--ray-address auto or the head's HOST:6379"
        )
    # Or a thread that calls Ray after the pool has closed would start a Ray of its own.
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"
    with signals.deferred():  # a half-imported Ray fails with errors of its own
        from ..ray.pool import ClusterPool
    joined = settings.model_copy(update={"ray_address": ray_address})
    samples = list(islice(files, 0, None, max(1, count // SAMPLES)))
    return closing(ClusterPool(joined, is_large, imports, samples))
