"""Our calls against standard TensorRT 11's real bindings, loaded over its lean runtime.

That gives its classes, signatures and plugin registry, but no builder and no parser.
"""

import ast
import inspect
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tests.support.layers import CASES
from yoloserve.engines.backends.tensorrt import runner as gpu
from yoloserve.engines.build import worker as builder
from yoloserve.plugins import trt as adapter

# The type of each TensorRT object, by the expression that our code uses for it.
TYPES = {
    "builder": ["Builder", "IExprBuilder"],
    "network": ["INetworkDefinition"],
    "parser": ["OnnxParser"],
    "parser.get_error(i)": ["ParserError"],
    "config": ["IBuilderConfig", "IRuntimeConfig"],
    "layer.plugin": ["IPluginV3"],
    "plan": ["ICudaEngine"],
    "largest": ["ICudaEngine"],
    "context": ["IExecutionContext"],
    "self._contexts[batch]": ["IExecutionContext"],
    "self._runtime": ["Runtime"],
    "registry": ["IPluginRegistry"],
    "description": ["PluginTensorDesc"],
    "this": ["PluginTensorDesc"],
    "item": ["PluginTensorDesc", "DynamicPluginTensorDesc"],
    "d": ["IDimensionExpr"],
    "field": ["PluginField"],
}
# Our code reaches these only behind `is_rtx` or `hasattr`.
RTX_ONLY = {
    *("ComputeCapability", "num_compute_capabilities", "set_compute_capability"),
    *("create_runtime_cache", "set_runtime_cache"),
}
ABSENT = [
    *("createInferBuilder_INTERNAL", "getBuilderPluginRegistry", "initLibNvInferPlugins"),
    *("createNvOnnxParser_INTERNAL", "createNvOnnxParserRefitter_INTERNAL"),
    "getNvOnnxParserVersion",
]


def arities(method):
    """How many arguments each overload takes, from the signatures that pybind11 documents."""
    for listed in re.findall(r"^(?:\d+\. )?\w+\(self: (.*)\) ->", method.__doc__, re.M):
        parameters = re.split(r", (?=\w+: )", listed)[1:]
        yield from range(sum(" = " not in p for p in parameters), len(parameters) + 1)


def check_calls(trt):
    checked = 0
    for module in (builder, gpu, adapter):
        tree = ast.parse(inspect.getsource(module))
        calls = {node.func: node for node in ast.walk(tree) if isinstance(node, ast.Call)}
        for node in ast.walk(tree):
            if not isinstance(node, ast.Attribute) or node.attr in RTX_ONLY:
                continue
            owner, text = ast.unparse(node.value), ast.unparse(node)
            if re.fullmatch(r"(trt|tensorrt\(\))(\.\w+)*", owner):
                eval(text, {"trt": trt, "tensorrt": lambda: trt})
            elif owner in TYPES:
                found = [getattr(getattr(trt, name), node.attr, None) for name in TYPES[owner]]
                member = next(filter(None, found), None)
                assert member, f"TensorRT 11 has no {text}"
                assert node not in calls or len(calls[node].args) in arities(member), text
            else:
                continue
            checked += 1
    assert checked > 70


def check_plugins(trt):
    adapter.register(trt)
    for case in CASES:
        creator = trt.get_plugin_registry().get_creator(case.layer.name, "1", "yoloserve")
        wanted = case.layer.field_types()
        values = {k: np.array(v, wanted[k], ndmin=1) for k, v in case.layer.fields().items()}
        fields = trt.PluginFieldCollection(
            [
                trt.PluginField(name, value, getattr(trt.PluginFieldType, value.dtype.name.upper()))
                for name, value in values.items()
            ]
        )
        # Called through the base classes, these go the way that TensorRT's own calls go: by C++.
        built = trt.IPluginCreatorV3One.create_plugin(creator, "", fields, trt.TensorRTPhase.BUILD)
        loaded = creator.create_plugin(
            "", built.get_fields_to_serialize(), trt.TensorRTPhase.RUNTIME
        )
        for name, value in values.items():
            np.testing.assert_array_equal(loaded.values[name], value)
        for name, method in vars(type(built)).items():
            if inspect.isfunction(method) and name != "__init__":
                declared = getattr(super(type(built), built), name)
                assert len(inspect.signature(method).parameters) - 1 in arities(declared), name


def test_every_call_fits_the_real_bindings(tmp_path):
    lean = find_spec("tensorrt_lean_libs")
    if not (lean and find_spec("tensorrt_bindings") and shutil.which("cc")):
        pytest.skip("needs tensorrt-cu13-bindings, tensorrt-lean-cu13-libs and a C compiler")
    (tmp_path / "libnvinfer.so.11").symlink_to(Path(lean.origin).with_name("libnvinfer_lean.so.11"))
    # The bindings load only if every entry point has an address. These are never called.
    stubs = "".join(f"void {name}(void) {{ __builtin_trap(); }}" for name in ABSENT)
    for name in ("libnvinfer_plugin", "libnvonnxparser"):
        compiler = ["cc", "-shared", "-xc", "-", "-o", tmp_path / f"{name}.so.11"]
        subprocess.run(compiler, input=stubs, text=True, check=True)
    environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
    command, root = [sys.executable, "-m", __name__], Path(__file__).parents[2]
    done = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert (done.returncode, done.stdout[:3]) == (0, "11."), done.stderr


if __name__ == "__main__":
    import tensorrt_bindings

    check_calls(tensorrt_bindings)
    check_plugins(tensorrt_bindings)
    print(tensorrt_bindings.__version__)
