"""Keeps the H.265 encoder of the tests and benchmarks from harming the code that runs after it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def on_a_thread_of_its_own(encode: Callable[P, T]) -> Callable[P, T]:
    """x265 can return with its MMX values still in the thread's x87 registers. Arithmetic on long
    doubles then gives NaN, and TensorRT, whose hash tables use it, aborts with `bad_alloc`."""

    @wraps(encode)
    def run(*arguments: P.args, **options: P.kwargs) -> T:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(encode, *arguments, **options).result()

    return run
