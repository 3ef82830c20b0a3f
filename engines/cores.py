"""How many cores there are to use."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

# Where a quota and its period stand, in cgroup v2 and in v1.
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])


def available_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use. A container's quota can be fewer than it sees."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0))
    for files in QUOTA_FILES:
        with suppress(OSError, ValueError):  # no such cgroup version, or a quota of "max"
            text = " ".join((cgroup / file).read_text() for file in files)
            quota, period = map(int, text.split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores
