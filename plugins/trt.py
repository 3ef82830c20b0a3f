"""Finds TensorRT, and presents every layer to it as an IPluginV3 with its creator."""

import importlib
from collections.abc import Sequence
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from .cuda import Tensor
from .errors import PluginError
from .layers.layer import FLOAT16, FLOAT32, INT32, INT64, NAMESPACE, VERSION, Layer
from .layers.library import LAYERS

MODULES = ("tensorrt", "tensorrt_rtx_bindings")  # standard TensorRT wins where both are installed


@cache
def tensorrt() -> ModuleType:
    faults = ""
    for name in MODULES:
        try:
            return importlib.import_module(name)
        except ImportError as error:
            faults += "" if error.name == name else f" ({name}: {error})"
    raise PluginError(
        f"TensorRT is not installed{faults}; install the extra `tensorrt` for a data-centre GPU, "
        "or `rtx` for an RTX GPU"
    )


def is_rtx() -> bool:
    """TensorRT-RTX builds with no GPU, and compiles for the one at hand at first use."""
    return hasattr(tensorrt(), "ComputeCapability")


def register(trt: ModuleType | None = None) -> None:
    """Register the five plugins with TensorRT, under the namespace "yoloserve".

    Call it before parsing an ONNX file or loading an engine that holds them. Further calls do
    nothing. `trt` is your imported TensorRT module; it matters only where several are installed.

    TensorRT-RTX's ONNX parser aborts on any plugin unless a link named `libtensorrt_rtx.so` to its
    library is on `LD_LIBRARY_PATH`; see docs/plugins.md.
    """
    trt = trt or tensorrt()
    registry = trt.get_plugin_registry()
    for creator in creators(trt).values():
        known = registry.get_creator(creator.name, VERSION, NAMESPACE)
        if known is None and not registry.register_creator(creator, NAMESPACE):
            raise PluginError(f"this TensorRT ({trt.__version__}) does not take plugins")


@cache  # the registry does not keep its creators alive
def creators(trt: Any) -> dict[str, Any]:
    """A creator for each layer. The classes are made here because their bases are TensorRT's."""
    types: dict[np.dtype, Any] = {FLOAT32: trt.float32, FLOAT16: trt.float16}
    types |= {INT32: trt.int32, INT64: trt.int64}
    dtypes = {value: key for key, value in types.items()}
    kinds = {FLOAT32: trt.PluginFieldType.FLOAT32, INT32: trt.PluginFieldType.INT32}

    def collection(values: dict[str, np.ndarray]) -> Any:
        fields = [trt.PluginField(name, data, kinds[data.dtype]) for name, data in values.items()]
        return trt.PluginFieldCollection(fields)

    def tensor(description: Any, address: int) -> Tensor:
        return Tensor(address, tuple(description.dims), dtypes[description.type])

    class Plugin(
        trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime
    ):
        def __init__(self, layer: Layer) -> None:
            for base in Plugin.__bases__:
                base.__init__(self)
            self.plugin_name, self.plugin_version = layer.name, VERSION
            self.plugin_namespace, self.num_outputs = NAMESPACE, 1
            self.layer = layer
            # TensorRT reads these arrays after `get_fields_to_serialize` has returned.
            wanted = layer.field_types()
            self.values = {k: np.array(v, wanted[k], ndmin=1) for k, v in layer.fields().items()}

        def get_capability_interface(self, kind: object) -> Any:
            return self

        def clone(self) -> Any:
            return Plugin(self.layer)

        def attach_to_context(self, context: object) -> Any:
            return self.clone()

        def get_fields_to_serialize(self) -> Any:
            return collection(self.values)

        def get_output_data_types(self, inputs: Sequence[Any]) -> list[Any]:
            given = dtypes.get(inputs[0])
            self.layer.require(given in (FLOAT32, FLOAT16), f"takes FP32 or FP16, not {inputs[0]}")
            return [types[self.layer.result_type(dtypes[inputs[0]])]]

        def get_output_shapes(self, inputs: Sequence[Any], _: object, builder: Any) -> list[Any]:
            given = [[shape[axis] for axis in range(len(shape))] for shape in inputs]
            self.layer.check(
                [tuple(d.get_constant_value() if d.is_constant() else -1 for d in s) for s in given]
            )
            sizes = self.layer.result_shape(given[0])
            shape = trt.DimsExprs(len(sizes))
            for axis, size in enumerate(sizes):
                shape[axis] = builder.constant(size) if isinstance(size, int) else size
            return [shape]

        def supports_format_combination(self, at: int, tensors: Sequence[Any], inputs: int) -> bool:
            first, this = dtypes.get(tensors[0].desc.type), tensors[at].desc
            if first not in (FLOAT32, FLOAT16) or this.format != trt.TensorFormat.LINEAR:
                return False
            if at in self.layer.index_inputs:
                return this.type in (trt.int32, trt.int64)
            assert first is not None
            return this.type == types[self.layer.result_type(first) if at == inputs else first]

        def configure_plugin(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
            self.layer.check([tuple(item.desc.dims) for item in inputs])

        def get_workspace_size(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> int:
            return self.layer.workspace_size([tuple(item.max) for item in inputs])

        def set_tactic(self, tactic: int) -> None:
            """There is one kernel for each shape, so there is nothing to choose."""

        def on_shape_change(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
            self.layer.check([tuple(item.dims) for item in inputs])
            self.layer.prepare(dtypes[inputs[0].type])

        def enqueue(
            self,
            input_desc: Sequence[Any],
            output_desc: Sequence[Any],
            inputs: Sequence[int],
            outputs: Sequence[int],
            workspace: int,
            stream: int,
        ) -> None:
            output = tensor(output_desc[0], outputs[0])
            self.layer.enqueue(list(map(tensor, input_desc, inputs)), output, workspace, stream)

    class Creator(trt.IPluginCreatorV3One):
        def __init__(self, layer: type[Layer]) -> None:
            trt.IPluginCreatorV3One.__init__(self)
            self.name, self.plugin_version, self.plugin_namespace = layer.name, VERSION, NAMESPACE
            self.layer = layer
            self.field_names = collection(
                {k: np.empty(0, t) for k, t in layer.field_types().items()}
            )

        def create_plugin(self, name: str, fields: Any, phase: object) -> Any:
            return Plugin(self.layer.from_fields({field.name: field.data for field in fields}))

    return {name: Creator(layer) for name, layer in LAYERS.items()}
