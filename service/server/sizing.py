"""How many replicas a GPU gets, and which models they leave to its worker."""

import math
from collections.abc import Sequence

from yoloserve.engines.cores import available_cores
from yoloserve.engines.model import Model
from yoloserve.engines.options import REPLICA_MEMORY
from yoloserve.plugins.cuda import Gpu

LARGE_GPU = 100  # multiprocessors; an H100 has 132, an A100 108 and a T4 40
LIGHT = 4e12  # parameters times input pixels; yolov4-tiny has 1e12, and yolov4 24e12
FOR_LIGHT_MODELS, FOR_LARGE_GPUS, FOR_OTHERS = 8, 6, 2  # replicas
CAMERAS_EACH = 8  # for a replica, which at 25 frames a second has 5 ms for each frame


def is_light(model: Model) -> bool:
    """A GPU runs such a network faster than one worker's Python could feed it."""
    return model.parameters * model.width * model.height < LIGHT


def replicas_per_gpu(models: Sequence[Model], gpus: Sequence[Gpu], cameras: int) -> int:
    """A process handles about a thousand requests a second, so a fast network needs several."""
    is_large = min(gpu.multiprocessors for gpu in gpus) >= LARGE_GPU
    wanted = FOR_LARGE_GPUS if is_large else FOR_OTHERS
    if any(map(is_light, models)):
        wanted = FOR_LIGHT_MODELS
    wanted = max(wanted, math.ceil(cameras / CAMERAS_EACH / len(gpus)))
    by_cores = available_cores() // (2 * len(gpus))  # the rest are for the proxy and Ray
    held_by_each = len(models) if cameras else sum(map(is_light, models))
    if held_by_each:
        room = min(gpu.memory for gpu in gpus) // REPLICA_MEMORY - (len(models) - held_by_each)
        wanted = min(wanted, room // held_by_each - 1)
    return max(1, min(wanted, by_cores))
