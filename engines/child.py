"""Runs a step in a child process, and says what kind of failure ended it.

TensorRT can abort, and a bad kernel spoils a CUDA context for good. In a child, neither harms
the server.
"""

import re
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping

from yoloserve.plugins.errors import OutOfGpuMemory, PluginError

from .errors import Crash, EngineError, Refusal, Shortage, TimedOut

BUILD_SECONDS = 3600
REFUSED = 3  # the exit code of a child that has explained why it cannot do the job
# Signals that come from outside or from a limit, unlike those of a fault in the child's own code.
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGXCPU", "SIGXFSZ")
KILLED = {number for number in signal.Signals if number.name in _FROM_OUTSIDE}

# How Python, C++, CUDA and TensorRT word each lack. TensorRT tells only its log.
NO_DISK = re.compile(r"No space left on device|Disk quota exceeded|File too large")
NO_HOST_MEMORY = re.compile(
    r"\bMemoryError|ArrayMemoryError|bad_alloc|Cannot allocate memory|failed to map segment"
    r"|allocate host memory|Host memory allocation failed|heap memory may be exhausted"
    r"|LLVM ERROR: out of memory|NV(RTC|VM)_ERROR_OUT_OF_MEMORY"
)
NO_GPU_MEMORY = re.compile(
    r"out.?of.?memory|CUDA error:? 2\b|GPU memory allocation failed|insufficient memory"
    r"|memory \(\d+ bytes\) could not be allocated",
    re.IGNORECASE,
)


def run_child(module: str, job: str, environment: Mapping[str, str], seconds: float) -> None:
    """Run a module as a program, with `job` as its input. The module calls `child_main`."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", module],
            input=job,
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise TimedOut(f"the child process had not finished after {seconds:g} s") from None
    except OSError as error:
        raise Shortage(f"cannot start a child process: {error.strerror}") from None
    if done.returncode:
        raise failure(done.returncode, done.stderr)


def child_main(work: Callable[[str], None]) -> None:
    try:
        work(sys.stdin.read())
    except (EngineError, PluginError) as error:
        print(error, file=sys.stderr)
        sys.exit(REFUSED)


def failure(exit_code: int, log: str) -> EngineError | OutOfGpuMemory:
    # Indented lines are the frames of a traceback.
    lines = [line[:400] for line in log.splitlines() if line[:1].strip()]
    text, last_words = "\n".join(lines), " | ".join(lines[-8:])
    if -exit_code in KILLED:
        name = signal.Signals(-exit_code).name
        return Shortage(f"the child process was ended by {name}, perhaps for lack of memory")
    if NO_DISK.search(text):
        return Shortage(f"the temporary folder (TMPDIR) is full: {last_words}")
    if NO_HOST_MEMORY.search(text):
        return Shortage(f"the machine is out of memory: {last_words}")
    if NO_GPU_MEMORY.search(text):
        return OutOfGpuMemory(f"the GPU is out of memory: {last_words}")
    if exit_code == REFUSED:
        return Refusal(last_words)
    return Crash(f"the child process ended with {exit_code}: {last_words or 'no message'}")
