import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

from tests.service.cli.support import invoke
from tests.support.foreign import HEIGHT, WIDTH, make_model, write_detector
from tests.support.models import BLOBS, blob_picture, write_blob_model
from tests.support.parity import rows_of, strict_misses
from yoloserve.engines.backends.onnxruntime import CpuRunner
from yoloserve.engines.build.comparison import probe_pictures
from yoloserve.engines.errors import ModelError
from yoloserve.engines.graph.run import run_once
from yoloserve.engines.loaders.onnx.file import export_onnx
from yoloserve.engines.loaders.sources import load_model
from yoloserve.plugins.graphs import Writer
from yoloserve.service import Detector


def plugin_nodes(graph):
    marked = (n for n in graph.graph.node if any(a.name == "plugin_namespace" for a in n.attribute))
    return Counter(node.op_type for node in marked)


@pytest.mark.parametrize("opset", [13, 18, 21])
def test_a_foreign_detector_maps_to_plugins_and_keeps_its_answers(tmp_path, opset):
    path = write_detector(tmp_path / "foreign.onnx", opset=opset)
    model = load_model(path)
    wanted = {"Mish_TRT": 2, "InstanceNormalization_TRT": 1, "GroupNormalization_TRT": 1}
    assert plugin_nodes(export_onnx(model, keep_plugins=True)) == {**wanted, "ScatterND": 1}

    original, pictures = onnx.load(path), probe_pictures(model)
    if opset == 18:  # ONNX Runtime has no such GroupNormalization: say the same in opset 21
        original.opset_import[0].version = 21
        (norm,) = (node for node in original.graph.node if node.op_type == "GroupNormalization")
        for tensor in (t for t in original.graph.initializer if t.name in norm.input):
            spread = onnx.numpy_helper.to_array(tensor).repeat(5)
            tensor.CopyFrom(onnx.numpy_helper.from_array(spread, tensor.name))
    session = onnxruntime.InferenceSession(original.SerializeToString())
    boxes, confs = session.run(None, {"input": pictures})
    rows = CpuRunner(model, 1).run(pictures)
    np.testing.assert_allclose(rows[..., 5:], confs, atol=1e-4)
    np.testing.assert_allclose(rows[..., :2] + rows[..., 2:4], boxes[:, :, 0, 2:], atol=1e-4)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_fixed_batch_serves_concurrent_requests(tmp_path, batch):
    pictures = list(np.random.default_rng(0).integers(0, 255, (8, HEIGHT, WIDTH, 3), np.uint8))
    dynamic = Detector(write_detector(tmp_path / "dynamic.onnx"), backend="cpu")
    fixed = Detector(write_detector(tmp_path / "fixed.onnx", batch), backend="cpu")
    with ThreadPoolExecutor(8) as pool:
        for found, picture in zip(pool.map(fixed.detect, pictures), pictures, strict=True):
            assert (
                strict_misses(rows_of(dynamic.detect(picture)), rows_of(found))
                == 0
                < len(found.detections)
            )


def test_a_batch_of_1_traced_into_a_dynamic_file_is_taken_out(tmp_path):
    graph = onnx.load(path := write_detector(tmp_path / "traced.onnx"))
    pictures = probe_pictures(model := load_model(path))
    expected = CpuRunner(model, 1).run(pictures)
    (reshape,) = (node for node in graph.graph.node if node.output == ["boxes"])
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, -1, 1, 4]), "one"))
    reshape.input[1] = "one"
    onnx.save(graph, path)
    model = load_model(path)
    assert model.fixed_batch is None
    confs = run_once(model.network(), pictures)["confs"]
    np.testing.assert_allclose(confs, expected[..., 5:], atol=1e-5)


def test_an_unknown_layout_is_refused_with_its_shapes(tmp_path):
    graph = Writer()
    graph.op("Reshape", "images", [1, 84, -1], out="output0")
    model = make_model(graph, {"images": [1, 3, 28, 28]}, {"output0": [1, 84, 28]})
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(ModelError, match=r"output0 \(1 x 84 x 28\).*boxes"):
        load_model(tmp_path / "other.onnx")


@pytest.mark.parametrize("suffix", [".onnx", ".engine"])
@pytest.mark.parametrize("data", [b"", b"<html>"])
def test_a_file_of_another_kind_is_refused(tmp_path, suffix, data):
    (tmp_path / f"x{suffix}").write_bytes(data)
    with pytest.raises(ModelError, match=f"x{suffix}"):
        load_model(tmp_path / f"x{suffix}")


@pytest.mark.parametrize("flags", [[], ["--keep-plugins"]])
def test_an_export_serves_alone(tmp_path, flags):
    cfg, path = write_blob_model(tmp_path), tmp_path / "alone" / "blobs.onnx"
    cfg.write_text(BLOBS.replace("[net]", "[net]\nletter_box=1") + "nms_kind=diounms\nbeta_nms=0.5")
    assert invoke("export", "--model", cfg, "-o", path, *flags).status == 0
    graph, picture = onnx.load(path), blob_picture((0, 1, 1), (2, 2, 3))[:, :128]
    onnx.checker.check_model(graph, full_check=True)
    assert plugin_nodes(graph) == ({"Mish_TRT": 1, "YoloLayer_TRT": 1} if flags else {})
    assert load_model(path).suppression.beta == 0.5
    assert plugin_nodes(export_onnx(load_model(path), True)).total() == 2
    result = Detector(path, backend="cpu").detect(picture)
    assert result == Detector(cfg, backend="cpu").detect(picture)
    assert {found.label for found in result.detections} == {"red", "blue"}


def test_an_export_gives_other_tools_boxes_and_confs(blobs):
    session = onnxruntime.InferenceSession(
        export_onnx(load_model(blobs), False).SerializeToString()
    )
    planes = blob_picture((1, 2, 1)).transpose(2, 0, 1)[None] / np.float32(255)
    boxes, confs = session.run(["boxes", "confs"], {"images": planes})
    assert np.argwhere(confs[0] > 0.5).tolist() == [[8, 1]]
    np.testing.assert_allclose(boxes[0, 8, 0] * [6, 4, 6, 4], [2, 1, 3, 2], atol=1e-5)


def test_a_later_format_asks_for_an_upgrade(blobs, tmp_path):
    graph = export_onnx(load_model(blobs), False)
    graph.metadata_props[0].value = json.dumps({"format": 4, "heads": "something new"})
    onnx.save(graph, tmp_path / "later.onnx")
    with pytest.raises(ModelError, match="format 4; upgrade"):
        load_model(tmp_path / "later.onnx")


@pytest.mark.parametrize("halves", ["input", "output", "weights", "all"])
def test_a_file_in_fp16_gives_the_answers_of_fp32(tmp_path, halves):
    def write(path, input_type, inner_type, output_type):
        graph, random = Writer(), np.random.default_rng(0)
        dtype = onnx.helper.tensor_dtype_to_np_dtype(inner_type)
        kernel = random.normal(0, 0.1, (6, 3, 8, 8)).astype(np.float16).astype(dtype)
        x = graph.op("Conv", graph.op("Cast", "x", to=inner_type), kernel, strides=[8, 8])
        half = graph.op("Constant", value=onnx.numpy_helper.from_array(np.array(0.5, dtype)))
        x = graph.op("Cast", graph.op("Sigmoid", graph.op("Mul", x, half)), to=output_type)
        x = graph.op("Transpose", graph.op("Reshape", x, [0, 6, -1]), perm=[0, 2, 1])
        graph.op("Reshape", graph.slice(x, 2, 0, 4), [0, -1, 1, 4], out="boxes")
        graph.op("Identity", graph.slice(x, 2, 4, 6), out="confs")
        proto = make_model(graph, {"x": [1, 3, 16, 16]}, {"boxes": None, "confs": None})
        proto.graph.input[0].type.tensor_type.elem_type = input_type
        for output in proto.graph.output:
            output.type.tensor_type.elem_type = output_type
        onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
        onnx.save(proto, path)
        return load_model(path)

    single, half = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16
    types = [half if halves in (part, "all") else single for part in ("input", "weights", "output")]
    model, plain = write(tmp_path / "a.onnx", *types), write(tmp_path / "b.onnx", *[single] * 3)
    pictures = probe_pictures(plain)[:1]
    np.testing.assert_array_equal(*(CpuRunner(one, 1).run(pictures) for one in (model, plain)))


def test_dont_show_hides_a_class_unless_it_is_asked_for_and_survives_an_export(tmp_path):
    cfg = write_blob_model(tmp_path, labels=("red", "dont_show green", "blue"))
    onnx.save(export_onnx(load_model(cfg), False), tmp_path / "exported.onnx")
    picture = blob_picture((0, 1, 1, 0.8), (1, 2, 2))
    for path in (cfg, tmp_path / "exported.onnx"):
        with Detector(path, backend="cpu") as detector:
            for options, wanted in (({"max_detections": 1}, 0), ({"classes": [1]}, 1)):
                (found,) = detector.detect(picture, **options).detections
                assert found.class_id == wanted
    cfg.with_suffix(".names").write_text("dont_show\n" * 3)
    with Detector(cfg, backend="cpu") as detector:
        assert detector.detect(picture).detections == []


@pytest.mark.filterwarnings("ignore:the float32 number")
@pytest.mark.parametrize("keep_io_types", [True, False])
@pytest.mark.parametrize("is_ours", [True, False])
def test_a_file_that_onnx_runtime_converted_to_fp16(blobs, tmp_path, keep_io_types, is_ours):
    graph = export_onnx(load_model(blobs), False)
    if not is_ours:
        del graph.metadata_props[:]
    onnx.save(convert_float_to_float16(graph, keep_io_types=keep_io_types), tmp_path / "half.onnx")
    with Detector(tmp_path / "half.onnx", backend="cpu") as detector:
        result = detector.detect(blob_picture((1, 2, 1)))
    assert result.class_ids.tolist() == [1]
    np.testing.assert_allclose(result.boxes, [[64, 32, 96, 64]], atol=0.2)
