"""Compiles calls with Triton or NVRTC. That needs no GPU, no C compiler and no CUDA toolkit."""

import hashlib
import multiprocessing
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from yoloserve.plugins.cuda.compiler import compile_text
from yoloserve.plugins.layers.layer import FLOAT16

from ...cores import available_cores
from .arguments import Aligned, Call, Pointer
from .calls import flatten
from .hopper import calls as hopper
from .hopper.source import INCLUDE_FOLDERS, kernel_source
from .program import Kernel

MOST_PROCESSES = 16  # each takes a few hundred MiB

Progress = Callable[[int, int], None]  # hears how many kernels are done, and of how many


def kernel_key(call: Call) -> str:
    """The same for all calls that can share machine code."""
    facts = repr([call.constants, _type_of(tuple(call.arguments.values()))])
    return f"{call.kernel}-{hashlib.sha256(facts.encode()).hexdigest()[:16]}"


def compile_kernels(
    calls: Iterable[Call], capability: tuple[int, int], on_progress: Progress
) -> dict[str, Kernel]:
    """By key."""
    distinct = {kernel_key(call): call for call in calls}
    processes = min(available_cores(), MOST_PROCESSES, len(distinct))
    kernels = {}
    # A fork would inherit the CUDA context, and a fork server's socket fails under a long TMPDIR.
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        futures = {
            key: pool.submit(compile_kernel, call, capability) for key, call in distinct.items()
        }
        for key, future in futures.items():
            kernels[key] = future.result()
            on_progress(len(kernels), len(futures))
    return kernels


def compile_kernel(call: Call, capability: tuple[int, int]) -> Kernel:
    if call.kernel != hopper.KERNEL:
        return _compile_with_triton(call, capability)
    text = kernel_source(call.constants)
    return Kernel(
        name="convolution",
        cubin=compile_text(text, "hopper.cu", "sm_90a", INCLUDE_FOLDERS, FLOAT16),
        threads=call.constants["THREADS"],
        shared_bytes=call.constants["SHARED_BYTES"],
        starts_early=True,
    )


def _compile_with_triton(call: Call, capability: tuple[int, int]) -> Kernel:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    major, minor = capability
    constants = {**call.constants, "EARLY_START": major >= 9}
    options = {name: constants.pop(name) for name in ("num_warps", "num_stages")}
    signature = {name: _type_of(value) for name, value in call.arguments.items()}
    signature |= dict.fromkeys(constants, "constexpr")
    hints = {}
    for path, value in flatten(tuple(call.arguments.values())):
        if isinstance(value, Pointer) and value.block != "input":
            hints[path] = [["tt.divisibility", 16]]
        elif isinstance(value, Aligned):
            hints[path] = [["tt.divisibility", value.multiple]]
    compiled = triton.compile(
        ASTSource(kernel_function(call.kernel), signature, constants, hints),
        target=GPUTarget("cuda", 10 * major + minor, 32),
        options=options | {"enable_fp_fusion": True},
    )
    return Kernel(
        name=compiled.metadata.name,
        cubin=compiled.asm["cubin"],
        threads=32 * compiled.metadata.num_warps,
        shared_bytes=compiled.metadata.shared,
        starts_early=constants["EARLY_START"],
        tensor_memory=compiled.metadata.tmem_size or 0,
    )


def kernel_function(name: str) -> Any:
    from .kernels import attention, channelwise, convolution, decoding

    modules = {"convolution": convolution, "attend": attention, "decode": decoding}
    return getattr(modules.get(name, channelwise), name)


def _type_of(value: Any) -> Any:
    if isinstance(value, Pointer):
        return f"*{value.element}"
    if not isinstance(value, tuple):
        return "i32"
    types = [_type_of(item) for item in value]
    return type(value)(*types) if hasattr(value, "_fields") else tuple(types)
