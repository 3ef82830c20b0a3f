"""The program of test_tensorrt11.py. It runs our real code with TensorRT 11 as `tensorrt`."""

import inspect
import sys
from unittest import mock

import numpy as np
import pytest

from tests.plugins.stand_ins import Bindings, overloads
from tests.support.layers import CASES
from yoloserve.engines.backends.tensorrt.builder import build_plan, check_capability
from yoloserve.engines.backends.tensorrt.engine import Engine
from yoloserve.engines.backends.tensorrt.probe import parse_a_plugin
from yoloserve.engines.backends.tensorrt.runner import TensorRtRunner
from yoloserve.engines.errors import EngineError
from yoloserve.engines.graph.network import Network
from yoloserve.engines.model import Outputs
from yoloserve.plugins import cuda, register
from yoloserve.plugins.cuda import kernels
from yoloserve.plugins.graphs import Writer
from yoloserve.plugins.layers.mish import Mish


def create_plugin(trt, layer):
    creator = trt.get_plugin_registry().get_creator(layer.name, "1", "yoloserve")
    fields = []
    values = {k: np.array(v, layer.field_types()[k], ndmin=1) for k, v in layer.fields().items()}
    for name, value in values.items():
        kind = getattr(trt.PluginFieldType, value.dtype.name.upper())
        fields.append(trt.PluginField(name, value, kind))
    collection = trt.PluginFieldCollection(fields)
    # Called through the base class, this goes the way that TensorRT's own calls go: by C++.
    plugin = trt.IPluginCreatorV3One.create_plugin(creator, "", collection, trt.TensorRTPhase.BUILD)
    return creator, plugin, values


def check_fields_and_overrides(trt):
    """With no stand-in: the lean runtime has a real registry."""
    for case in CASES:
        creator, built, values = create_plugin(trt, case.layer)
        stored = built.get_fields_to_serialize()
        loaded = creator.create_plugin("", stored, trt.TensorRTPhase.RUNTIME)
        again = {field.name: field.data for field in loaded.get_fields_to_serialize()}
        np.testing.assert_equal(again, values)
    for name, method in vars(type(built)).items():
        if inspect.isfunction(method) and name != "__init__":
            declared = getattr(super(type(built), built), name)
            counts = [len(signature.parameters) for signature, _ in overloads(declared)]
            assert len(inspect.signature(method).parameters) - 1 in counts, name


def call_a_plugin(trt):
    """As the builder and then the runtime would."""
    case = next(case for case in CASES if case.name == "yolo-80-0")
    _, plugin, _ = create_plugin(trt, case.layer)
    dims, kind = trt.Dims(case.values[0].shape), trt.float32
    tensor = trt.make("PluginTensorDesc", dims=dims, type=kind, format=trt.TensorFormat.LINEAR)
    dynamic = trt.make("DynamicPluginTensorDesc", desc=tensor, max=dims)
    sizes = iter(case.values[0].shape)
    trt.answers["IDimensionExpr.get_constant_value"] = lambda: next(sizes)
    symbols = [trt.make("IDimensionExpr") for _ in dims]

    assert plugin.get_output_data_types([kind]) == [kind]
    with mock.patch.object(trt.real, "DimsExprs", lambda rank: [None] * rank):
        (shape,) = plugin.get_output_shapes([symbols], [], trt.make("IExprBuilder"))
    assert len(shape) == len(trt.DimsExprs(4))
    assert plugin.supports_format_combination(1, [dynamic, dynamic], 1)
    plugin.configure_plugin([dynamic], [dynamic])
    assert plugin.get_workspace_size([dynamic], [dynamic]) == 0
    with mock.patch.object(kernels, "load") as load, mock.patch.object(cuda, "to_device"):
        plugin.on_shape_change([tensor], [tensor])
        plugin.enqueue([tensor], [tensor], [256], [512], 0, 7)
    assert load().launch.call_args.kwargs["stream"] == 7


def build(trt):
    graph = Writer(["x"])
    output = Mish().write(graph, "x")
    proto = Network(graph.nodes, {}, "x", (-1, 8), [output]).to_onnx()
    _, plugin, _ = create_plugin(trt, Mish())
    trt.answers |= {
        "ILayer.type": trt.LayerType.PLUGIN_V3,
        "IPluginV3.get_capability_interface": lambda kind: plugin,
        "Builder.build_serialized_network": lambda network, config: b"plan",
    }
    parse_a_plugin()
    plan = build_plan(proto, 8, tune=True)
    assert (plan.data, plan.plugins) == (b"plan", (Mish.name,))
    with pytest.raises(EngineError, match="needs the extra `rtx`"):
        check_capability("8.9")
    trt.answers["OnnxParser.parse"] = lambda model: False
    with pytest.raises(EngineError, match="cannot read the graph: text"):
        build_plan(proto, 1)


def run(trt):
    modes = {"x": trt.TensorIOMode.INPUT, "y": trt.TensorIOMode.OUTPUT}
    trt.answers |= {
        "ICudaEngine.num_io_tensors": len(modes),
        "ICudaEngine.get_tensor_name": lambda index: list(modes)[index],
        "ICudaEngine.get_tensor_mode": lambda name: modes[name],
        "ICudaEngine.get_tensor_shape": lambda name: trt.Dims([1, 4, 6]),
        "ICudaEngine.get_tensor_dtype": lambda name: trt.float16,
    }

    def allocate(shape, dtype):
        return cuda.Tensor(256, shape, np.dtype(dtype))

    gpu, stream = mock.Mock(spec=cuda.Gpu), mock.Mock(handle=7, empty=allocate, zeros=allocate)
    engine = Engine(gpu, {"1.plan": b"plan"}, Outputs((), ("y",)), holds_plugins=True)
    with mock.patch.object(cuda, "Stream", lambda: stream), TensorRtRunner(engine, (), 1) as runner:
        runner.enqueue(1)
        runner.check_capturable()
        assert runner.input.dtype == np.float16
    assert engine.compiled_kernels(1) is None


if __name__ == "__main__":
    import tensorrt_bindings

    # These need the builder's library or a GPU. All that they make are stand-ins too.
    bindings = Bindings(tensorrt_bindings, replaced={"Builder", "OnnxParser", "Runtime"})
    sys.modules["tensorrt"] = bindings
    register()
    for step in (check_fields_and_overrides, call_a_plugin, build, run):
        step(bindings)
    print(tensorrt_bindings.__version__, *sorted(bindings.used))
