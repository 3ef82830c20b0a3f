"""How many replicas a machine's GPUs get."""

from collections.abc import Sequence

from yoloserve.engines.cores import available_cores
from yoloserve.engines.model import Model
from yoloserve.plugins.cuda import Gpu

LARGE_GPU = 100  # multiprocessors; an H100 has 132, an A100 108 and a T4 40
FOR_FAST_NETWORKS, FOR_OTHERS = 10, 2  # replicas
CORES_FOR_REPLICAS = 5 / 8  # the rest are for the proxy, the workers and Ray


def replicas_per_gpu(models: Sequence[Model], gpus: Sequence[Gpu]) -> int:
    """A replica answers about a thousand requests a second, so a fast network needs several."""
    is_large = min(gpu.multiprocessors for gpu in gpus) >= LARGE_GPU
    is_fast = is_large or any(model.is_light for model in models)
    wanted = FOR_FAST_NETWORKS if is_fast else FOR_OTHERS
    return max(1, min(wanted, int(CORES_FOR_REPLICAS * available_cores() / len(gpus))))
