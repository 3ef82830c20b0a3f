"""What needs TensorRT or NVRTC, but no GPU."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import yoloserve.plugins
import yoloserve.service
from tests.support.layers import CASES
from yoloserve.engines.backends.tensorrt.builder import child_environment
from yoloserve.engines.build import worker
from yoloserve.engines.child import run_child
from yoloserve.engines.errors import EngineError
from yoloserve.engines.graph.network import Network
from yoloserve.engines.model import Outputs
from yoloserve.plugins import register
from yoloserve.plugins.cuda.compiler import compile_cubin
from yoloserve.plugins.errors import PluginError
from yoloserve.plugins.graphs import Writer
from yoloserve.plugins.layers.layer import FLOAT16, FLOAT32
from yoloserve.plugins.layers.library import LAYERS

ARCHITECTURES = [(7, 5), (8, 0), (8, 6), (8, 7), (8, 9), (9, 0), (10, 0), (10, 3), (11, 0), (12, 0)]
SOURCES = [
    *Path(yoloserve.plugins.__file__).parent.rglob("*.cu"),
    *Path(yoloserve.service.__file__).parent.rglob("*.cu"),
]
BY_NAME = {case.name: case for case in CASES}


@pytest.mark.parametrize("source", sorted(SOURCES), ids=lambda path: path.name)
def test_kernels_compile_for_every_architecture(source):
    pytest.importorskip("cuda.core", reason="needs the extra `rtx` or `tensorrt`")
    targets = [(dtype, capability) for dtype in (FLOAT16, FLOAT32) for capability in ARCHITECTURES]
    with ThreadPoolExecutor(2) as pool:
        cubins = list(pool.map(lambda target: compile_cubin(source, *target), targets))
    assert all(cubin.startswith(b"\x7fELF") for cubin in cubins)


def build_graph(folder, nodes, constants, name, shape, outputs):
    """The plan and the report that a real worker process gives for a graph."""
    onnx.save(Network(nodes, constants, name, shape, outputs).to_onnx(), folder / worker.GRAPH)
    job = worker.Job(
        folder=folder,
        batch=shape[0],
        heads=(),
        classes=0,
        outputs=Outputs(raw=tuple(outputs)),
        plugins=tuple(LAYERS),
        tune=False,
        gpu="",
        capability="8.9",
    )
    run_child(worker.__name__, job.model_dump_json(), child_environment(folder), seconds=120)
    report = worker.Report.model_validate_json(job.file(".json").read_text())
    return job.file(".plan").read_bytes(), report


@pytest.mark.usefixtures("rtx")
@pytest.mark.parametrize(
    "name", ["mish-threshold", "instance-rank-3", "group-rank-5", "yolo-80-0", "pillars-7"]
)
def test_an_engine_holds_the_plugin_and_its_fields(tmp_path, name):
    layer, (x, *others), graph = BY_NAME[name].layer, BY_NAME[name].inputs("float32"), Writer(["x"])
    output = layer.write(graph, "x", *others)
    plan, report = build_graph(tmp_path, graph.nodes, graph.constants, "x", x.shape, [output])
    assert report.plugins == (layer.name,)
    for field, value in layer.fields().items():
        assert field.encode() in plan
        assert np.array(value, layer.field_types()[field]).tobytes() in plan


@pytest.mark.usefixtures("rtx")
@pytest.mark.parametrize(
    ("change", "message"),
    [({"numClasses": 0}, "field numClasses"), ({"yoloWidth": 7}, "yoloWidth")],
)
def test_tensorrt_refuses_a_bad_plugin_by_name(tmp_path, change, message):
    case, graph = BY_NAME["yolo-80-0"], Writer(["x"])
    output = case.layer.model_copy(update=change).write(graph, "x")
    with pytest.raises(EngineError, match=message):
        build_graph(tmp_path, graph.nodes, {}, "x", case.values[0].shape, [output])


@pytest.mark.usefixtures("rtx")
def test_a_scatter_with_a_reduction_stays_tensorrts_own(tmp_path):
    graph, indices, updates = Writer(["x"]), np.array([[1]]), np.ones((1, 4), np.float32)
    summed = graph.op("ScatterND", "x", indices, updates, reduction="add")
    with pytest.raises(EngineError, match="ScatterND with reduction"):  # TensorRT's own words
        build_graph(tmp_path, graph.nodes, graph.constants, "x", (3, 4), [summed])


def test_register_serves_another_program(trt):
    register(trt)
    register()
    registry = trt.get_plugin_registry()
    assert [registry.get_creator(name, "1", "yoloserve").name for name in LAYERS] == list(LAYERS)


@pytest.mark.parametrize(
    ("plugin", "fields", "shapes", "message"),
    [
        ("Mish_TRT", {"treshold": 1}, [], "treshold"),
        ("Mish_TRT", {"threshold": [1, 2]}, [], "threshold"),
        ("Mish_TRT", {}, [(1,), (1,)], "takes 1 input"),
        ("YoloLayer_TRT", BY_NAME["yolo-80-0"].layer.fields() | {"anchors": [1]}, [], "anchors"),
        ("InstanceNormalization_TRT", {"scales": [1, 1], "bias": [0]}, [], "bias"),
        ("InstanceNormalization_TRT", {"scales": [1], "bias": [0]}, [(1, 2, 3)], "2 channels"),
        ("InstanceNormalization_TRT", {"scales": [1], "bias": [0]}, [(1, 1)], "rank 3"),
        ("GroupNormalization_TRT", {}, [], "num_groups"),
        ("GroupNormalization_TRT", {"num_groups": 2}, [(1, 5, 3), (5,), (5,)], "does not divide"),
        ("GroupNormalization_TRT", {"num_groups": 2}, [(1, 4, 3), (2,), (4,)], "scale is"),
        ("ScatterND", {"output_shape": [1, 2, 3]}, [], "index_shape"),
        ("ScatterND", {}, [(3, 4), (2, 3), (2,)], "indices"),
        ("ScatterND", {}, [(3, 4), (2, 1), (2, 5)], "updates"),
    ],
)
def test_bad_fields_and_shapes_are_named(plugin, fields, shapes, message):
    with pytest.raises(PluginError, match=f"{plugin}.*{message}"):
        LAYERS[plugin].from_fields(fields).check(shapes)
