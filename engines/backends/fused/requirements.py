"""What the fused backend needs of a machine."""

from importlib.metadata import PackageNotFoundError, version

from ...errors import EngineError

# The runner passes arguments as this release's kernels take them. Keep pyproject.toml in step.
TRITON = "3.9"
CAPABILITIES = ("8.0", "8.6", "8.7", "8.9", "9.0", "10.0", "12.0")  # to build for ahead of time


def triton_version() -> str:
    try:
        found = version("triton")
    except PackageNotFoundError:
        raise EngineError("Triton is not installed; install the extra `fused`") from None
    if not found.startswith(f"{TRITON}."):
        raise EngineError(f"Triton is {found} and not {TRITON}; install the extra `fused`")
    return found


def check_target(capability: str) -> None:
    if capability not in CAPABILITIES:
        raise EngineError(
            f"cannot build for compute capability {capability}: choose from "
            + ", ".join(CAPABILITIES)
        )
