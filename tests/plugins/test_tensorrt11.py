"""Our calls against standard TensorRT 11's real bindings, loaded over its lean runtime.

That gives its classes, signatures and plugin registry, but no builder and no parser. So
on_tensorrt11.py runs our code against stand-ins for those, which are made from the signatures.
"""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import yoloserve.engines
import yoloserve.plugins

ABSENT = [
    *("createInferBuilder_INTERNAL", "getBuilderPluginRegistry", "initLibNvInferPlugins"),
    *("createNvOnnxParser_INTERNAL", "createNvOnnxParserRefitter_INTERNAL"),
    "getNvOnnxParserVersion",
]


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    lean, folder = find_spec("tensorrt_lean_libs"), tmp_path_factory.mktemp("libraries")
    if not (lean and find_spec("tensorrt_bindings") and shutil.which("cc")):
        pytest.skip("needs tensorrt-cu13-bindings, tensorrt-lean-cu13-libs and a C compiler")
    (folder / "libnvinfer.so.11").symlink_to(Path(lean.origin).with_name("libnvinfer_lean.so.11"))
    # The bindings load only if every entry point has an address. These are never called.
    stubs = "".join(f"void {name}(void) {{ __builtin_trap(); }}" for name in ABSENT)
    for name in ("libnvinfer_plugin", "libnvonnxparser"):
        compiler = ["cc", "-shared", "-xc", "-", "-o", folder / f"{name}.so.11"]
        subprocess.run(compiler, input=stubs, text=True, check=True)
    return folder


def run_program(libraries):
    return subprocess.run(
        [sys.executable, "-m", "tests.plugins.on_tensorrt11"],
        env={**os.environ, "LD_LIBRARY_PATH": str(libraries)},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )


def test_every_call_fits_the_real_bindings(libraries):
    done = run_program(libraries)
    assert done.returncode == 0, done.stderr
    version, *members_used = done.stdout.split()
    assert version.startswith("11.")
    assert len(members_used) > 30


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        (".execute_async_v3(", ".execute_async_v2(", "no IExecutionContext.execute_async_v2"),
        (".set_device_memory(", ".set_device_memory(0, ", "set_device_memory does not take"),
        ("BuilderFlag.TF32", "BuilderFlag.REQUIRE_USER_ALLOCATION", "REQUIRE_USER_ALLOCATION"),
    ],
    ids=["a wrong name", "an argument too many", "a flag of TensorRT-RTX"],
)
def test_a_wrong_call_is_caught(libraries, tmp_path, monkeypatch, right, wrong, complaint):
    for package in (yoloserve.engines, yoloserve.plugins):
        shutil.copytree(
            Path(package.__file__).parent,
            tmp_path.joinpath(*package.__name__.split(".")),
            ignore=shutil.ignore_patterns("__pycache__"),
        )
    for path in tmp_path.rglob("*.py"):
        path.write_text(path.read_text().replace(right, wrong))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    done = run_program(libraries)
    assert done.returncode and complaint in done.stderr, done.stderr
