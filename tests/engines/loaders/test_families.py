"""Each family's files: what they are recognised as, and the answers that they then give."""

import json
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.transformers.float16 import convert_float_to_float16

from tests.service.cli.support import invoke
from tests.support.families import (
    CFG,
    KINDS,
    LABELS,
    ULTRALYTICS,
    boxes_of,
    expected_boxes,
    write_constants,
    write_kind,
    write_tensorrt_demos,
    write_ultralytics,
    write_yolov5,
    write_yolox,
)
from tests.support.models import blob_picture, encode
from yoloserve.engines.errors import ModelError
from yoloserve.engines.graph.lowering import with_boxes
from yoloserve.engines.graph.run import run_once
from yoloserve.engines.loaders.sources import load_model
from yoloserve.service.imaging.resize import to_input

from .support import FOUND, PICTURE, SQUARES, detect


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_is_recognised_and_gives_its_boxes_also_after_an_export(tmp_path, kind):
    model = load_model(path := write_kind(kind, tmp_path))
    assert (model.family, model.output.kind, model.fixed_batch) == (*KINDS[kind][:2], None)
    assert pickle.loads(pickle.dumps(model.without_weights())).output == model.output
    result = detect(path, blob_picture(*SQUARES, scale=2))
    assert boxes_of(result) == expected_boxes(*SQUARES, scale=2)
    assert result.scores.min() > 0.99

    done = invoke("export", "--model", path, "-o", exported := tmp_path / "alone" / "a.onnx")
    assert f"recognised as {model.family}, 192x128, 3 classes" in done.log
    again = load_model(exported)
    kept = ("family", "labels", "output", "suppression")
    assert [getattr(again, key) for key in kept] == [getattr(model, key) for key in kept]
    tall = PICTURE[:, :101]
    assert detect(exported, tall) == detect(path, tall)


@pytest.mark.parametrize("kind", ["v8", "v5", "yolox-decoded", "pytorch"])
def test_the_heads_that_are_found_decode_as_the_file_does(tmp_path, kind):
    """With random weights, so that every cell has a box of its own."""
    proto, random = onnx.load(path := write_kind(kind, tmp_path)), np.random.default_rng(0)
    for tensor in proto.graph.initializer:
        if len(tensor.dims) == 4 and tensor.dims[0] > 1:
            spread = min(1, np.abs(onnx.numpy_helper.to_array(tensor)).max() or 1)
            values = random.normal(0, spread, tensor.dims).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    onnx.save(proto, path)
    model = load_model(path)
    assert model.output.kind == KINDS[kind][1]
    picture = random.random((1, *model.input_shape), np.float32)
    given = 255 * picture[:, ::-1] if kind == "yolox-decoded" else picture
    (own,), *_ = onnxruntime.InferenceSession(path).run(None, {"images": given})
    corners = run_once(with_boxes(model), picture)["boxes"][0, :, 0]
    if kind != "pytorch":
        centre, size = np.split(
            (own.T if kind == "v8" else own)[:, :4] / [192, 128, 192, 128], 2, 1
        )
        own = np.hstack([centre - size / 2, centre + size / 2])
    np.testing.assert_allclose(corners, own.reshape(-1, 4), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("kind", ["v8", "v8-nms", "26", "v5", "yolox", "zoo", "pytorch"])
def test_each_picture_of_a_batch_gets_its_own_answers(tmp_path, kind):
    model = load_model(write_kind(kind, tmp_path))
    pictures = np.stack([to_input(blob_picture(one)[..., ::-1], model) for one in SQUARES])
    confs = run_once(with_boxes(model), pictures)["confs"]
    assert np.argwhere(confs > 0.5)[:, [0, 2]].tolist() == [[0, 0], [1, 1], [2, 2]]


@pytest.mark.parametrize(
    ("kind", "columns", "grey"),
    [
        ("v8", (48, 143), 114),  # 94.8 is rounded, and the odd pixel goes to the right
        ("v5", (48, 143), 114),
        ("yolox", (0, 94), 114),
        ("zoo", (49, 143), 128),
        ("demos", (0, 192), None),
        ("pytorch", (0, 192), None),
    ],
)
def test_a_picture_is_fitted_and_padded_as_its_family_does(tmp_path, kind, columns, grey):
    model = load_model(write_kind(kind, tmp_path))
    expected = np.full(model.input_shape, grey or 0)
    expected[..., slice(*columns)] = 255
    planes = to_input(np.full((270, 200, 3), 255, np.uint8), model)
    np.testing.assert_allclose(255 * planes, expected, atol=1e-3)


@pytest.mark.parametrize("kind", ["v8", "v9", "26", "v5", "yolox", "zoo"])
def test_boxes_come_back_out_of_a_letterbox(tmp_path, kind):
    assert boxes_of(detect(write_kind(kind, tmp_path), PICTURE[:, :128])) == FOUND


@pytest.mark.parametrize("kind", ["v8", "26", "yolox"])
def test_tiles(tmp_path, kind):
    """In the whole picture a square is too small to be found. Each tile gets a letterbox."""
    picture = np.hstack([np.zeros((128, 256, 3), np.uint8), blob_picture((1, 2, 1))[:, :128]])
    result = detect(write_kind(kind, tmp_path), picture, {"tile": 128, "overlap": 0})
    assert boxes_of(result) == expected_boxes((1, 10, 1))


def test_tensorflows_spelling_of_mish_becomes_our_layer(tmp_path):
    nodes = load_model(write_kind("zoo", tmp_path)).network().nodes
    assert {node.op_type for node in nodes} == {"Conv", "Relu", "Mish_TRT", "Mul", "Identity"}


def test_the_cfg_of_raw_heads_gives_anchors_and_letterbox(tmp_path):
    path = write_tensorrt_demos(tmp_path / "a.onnx", cfg=None)
    with pytest.raises(ModelError, match=r"raw heads.*--cfg"):
        load_model(path)
    (cfg := tmp_path / "b.cfg").write_text(CFG.replace("[net]", "[net]\nletter_box=1"))
    assert boxes_of(detect(path, PICTURE[:, :128], cfg=cfg)) == FOUND
    cfg.write_text(CFG.replace("142,110", "71,55"))
    assert boxes_of(detect(path, cfg=cfg))[0] == (0, 13, 8, 23, 20)
    cfg.write_text(CFG.replace("filters=24", "filters=21").replace("classes=3", "classes=2"))
    with pytest.raises(ModelError, match=r"b\.cfg has \[yolo\] 1 \(21 x 16 x 24\)"):
        load_model(path, cfg=cfg)
    assert load_model(write_kind("v8", tmp_path), cfg=cfg).files == (tmp_path / "v8.onnx",)


def test_a_folders_cfg_with_no_weights_goes_with_the_onnx_file_of_its_name(tmp_path):
    write_kind("demos", tmp_path)
    assert boxes_of(detect(tmp_path)) == FOUND


def test_a_dynamic_file_runs_at_any_size(tmp_path):
    path, squares = write_kind("v8-dynamic", tmp_path), ((0, 0, 0), (1, 2, 1))
    result = detect(path, blob_picture(*squares)[:64, :128], size=(128, 64))
    assert boxes_of(result) == expected_boxes(*squares)
    with pytest.raises(ModelError, match=r"cannot run at 100x64.*multiples of 32"):
        load_model(path, size=(100, 64))
    with pytest.raises(ModelError, match="fixed at 192x128"):
        load_model(write_kind("v8", tmp_path), size=(128, 64))


def test_a_size_with_too_few_boxes_for_an_end_to_end_head_is_named(tmp_path):
    path = write_ultralytics(tmp_path / "a.onnx", "end2end", dynamic=True)
    with pytest.raises(ModelError, match="at --size 32x32"):
        load_model(path, size=(32, 32))


def two_boxes(kind):
    """Two red boxes with an IoU of 0.6. The first is somewhat green too."""
    rows = np.zeros((504, 7))
    rows[:2] = [[40, 40, 40, 40, 0.9, 0.8, 0], [50, 40, 40, 40, 0.7, 0, 0]]
    selected = np.zeros((300, 6))
    selected[:3] = [[20, 20, 60, 60, 0.9, 0], [20, 20, 60, 60, 0.8, 1], [30, 20, 70, 60, 0.7, 0]]
    return {"output0": [rows.T if kind == "plain" else selected]}


def test_a_plain_file_gives_a_box_only_its_best_class(tmp_path):
    path = write_constants(tmp_path / "a.onnx", two_boxes("plain"), ULTRALYTICS)
    assert boxes_of(detect(path)) == [(0, 20, 20, 60, 60)]
    assert detect(path, query={"iou": 0.7}).class_ids.tolist() == [0, 0]
    assert detect(path, query={"classes": ["green"]}).detections == []


def test_a_file_that_selects_for_itself_gets_no_nms_unless_it_is_agnostic(tmp_path):
    path = write_constants(tmp_path / "a.onnx", two_boxes("end"), ULTRALYTICS | {"end2end": "True"})
    assert detect(path).class_ids.tolist() == [0, 1, 0]
    assert boxes_of(detect(path, query={"agnostic": True})) == [(0, 20, 20, 60, 60)]


@pytest.mark.parametrize(
    ("ending", "most", "count"), [("nms", 300, 2), ("nms", 1, 1), ("end2end", 2, 2)]
)
def test_the_limits_that_a_file_was_exported_with_hold(tmp_path, ending, most, count):
    path = write_ultralytics(tmp_path / "a.onnx", ending, most=most)
    picture = blob_picture((0, 0, 0), (1, 2, 1, 0.8), (2, 3, 3, 0.6))  # the last scores 0.4
    planes = picture[None, ..., ::-1].transpose(0, 3, 1, 2) / np.float32(255)
    ((own,),) = onnxruntime.InferenceSession(path).run(None, {"images": planes})
    result = detect(path, picture, {"confidence": 0.1, "max_detections": None})
    assert len(result.detections) == count == (own[:, 4] > 0.1).sum()
    ours = np.column_stack([result.boxes, result.scores, result.class_ids])
    np.testing.assert_allclose(ours, own[:count], atol=1e-3)
    assert load_model(path).suppression.iou == pytest.approx(0.7 if ending == "nms" else 1)


def test_one_class_is_told_apart_from_a_selection(tmp_path):
    red, green = expected_boxes(SQUARES[0]), [(0, *FOUND[1][1:])]
    picture = blob_picture(*SQUARES[:2])
    assert boxes_of(detect(write_yolov5(tmp_path / "a.onnx", 1), picture)) == red
    assert boxes_of(detect(write_yolox(tmp_path / "a.onnx", classes=1), picture)) == red
    # YOLOv7 scores a sole class by its objectness, which this model has for any colour.
    path = write_yolov5(tmp_path / "a.onnx", 1, False, "output", pools=True)
    assert boxes_of(detect(path, picture)) == red + green


def test_a_number_of_classes_is_not_taken_for_a_number_of_cells(tmp_path):
    """The grid of stride 32 has 24 cells, and a row of 19 classes has 24 values."""
    model = load_model(write_yolov5(tmp_path / "a.onnx", classes=19, metadata=False))
    assert (model.family, len(model.labels)) == ("yolov5", 19)


def test_more_classes_than_cells_leave_it_open_which_axis_has_the_boxes(tmp_path):
    columns = np.tile([40, 40, 9, 9, 0.5, *[0] * 599], (1, 504, 1)).transpose(0, 2, 1)
    path = write_constants(tmp_path / "a.onnx", {"output0": columns})
    with pytest.raises(ModelError, match=r"--family.*ultralytics.*yolov5"):
        load_model(path)
    result = detect(path, family="ultralytics")
    np.testing.assert_allclose(result.boxes, [[35.5, 35.5, 44.5, 44.5]], atol=1e-3)


def test_where_a_file_leaves_it_open_the_family_is_asked_for(tmp_path, monkeypatch):
    path = write_yolov5(tmp_path / "a.onnx", 1, False, "output")
    with pytest.raises(ModelError, match=r"--family.*yolov5.*yolov7.*RT-DETR"):
        load_model(path)
    assert len(detect(path, family="yolov5").detections) == 1
    (photo := tmp_path / "a.png").write_bytes(encode(PICTURE))
    assert "as yolov7" in invoke("detect", photo, "--model", path, "--family", "YOLOv7").log
    monkeypatch.setenv("YOLOSERVE_FAMILY", "yolov5")
    assert "as yolov5" in invoke("detect", photo, "--model", path).log

    path = write_constants(tmp_path / "b.onnx", two_boxes("end"))
    with pytest.raises(ModelError, match=r"1 x 300 x 6.*--family.*ultralytics"):
        load_model(path)
    assert detect(path, family="yolo26").class_ids.tolist() == [0, 1, 0]


def test_a_family_that_the_file_contradicts_is_refused(tmp_path):
    with pytest.raises(ModelError, match=r"not of the family yolov5.*yolox or yolox-legacy"):
        load_model(write_kind("yolox", tmp_path), family="yolov5")
    with pytest.raises(ModelError, match="choose from ultralytics, yolov5"):
        load_model(tmp_path / "yolox.onnx", family="yolo")


def test_yolox_with_legacy_weights(tmp_path):
    path = write_yolox(tmp_path / "a.onnx", legacy=True)
    assert boxes_of(detect(path, family="yolox-legacy")) == FOUND


def test_weights_for_a_small_input_are_not_taken_for_todays_yolox(shared, tmp_path):
    model = onnx.load(shared / "data/onnx/yolox-nano.onnx")
    first = next(node for node in model.graph.node if node.op_type == "Conv")
    (weights,) = (one for one in model.graph.initializer if one.name == first.input[1])
    scaled = onnx.numpy_helper.to_array(weights) * 58
    weights.CopyFrom(onnx.numpy_helper.from_array(scaled, weights.name))
    onnx.save(model, path := tmp_path / "a.onnx")
    with pytest.raises(ModelError, match=r"(?s)name that with --family.*yolox-legacy"):
        load_model(path)
    assert load_model(shared / "data/onnx/yolox-nano.onnx").family == "yolox"


def test_the_second_output_of_yolov9_is_the_main_one(tmp_path):
    (main,) = two_boxes("plain").values()
    outputs = {"output0": np.zeros_like(main), "1234": main}
    assert len(detect(write_constants(tmp_path / "a.onnx", outputs)).detections) == 1


def test_a_file_stamped_with_the_newest_opset(tmp_path):
    """As tensorrt_demos writes it with today's `onnx`, whose Split needs an attribute more."""
    proto = onnx.load(path := write_kind("demos", tmp_path))
    proto.opset_import[0].version = onnx.defs.onnx_opset_version()
    proto.graph.node[0].input[0] = "second"
    proto.graph.node.insert(
        0, onnx.helper.make_node("Split", ["both"], ["first", "second"], axis=1)
    )
    proto.graph.node.insert(0, onnx.helper.make_node("Concat", ["images"] * 2, ["both"], axis=1))
    onnx.save(proto, path)
    assert boxes_of(detect(path)) == FOUND


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (repr({2: "c", 0: "it's", 1: "caf\u00e9"}), ("it's", "caf\u00e9", "c")),
        (repr(list(LABELS)), LABELS),
        (json.dumps(dict(enumerate(LABELS))), LABELS),
    ],
)
def test_labels_come_from_the_metadata(tmp_path, names, labels):
    path = write_ultralytics(tmp_path / "a.onnx", metadata=ULTRALYTICS | {"names": names})
    assert load_model(path).labels == labels


@pytest.mark.parametrize(
    ("names", "warns"), [("Green red blue", True), ("RED green navy", False), ("0 1 2", False)]
)
def test_names_that_move_the_files_own_labels_warn(tmp_path, caplog, names, warns):
    (file := tmp_path / "other.names").write_text("\n".join(names.split()))
    assert load_model(write_kind("v8", tmp_path), file).labels == tuple(names.split())
    assert ("learnt as 'red' is reported as 'Green'" in caplog.text) == warns
    assert ("another order" in caplog.text) == warns


def test_metadata_is_never_run(tmp_path):
    names = f"[open({str(tmp_path / 'ran')!r}, 'w').name] * 3"
    with pytest.raises(ModelError, match="`names` in its metadata is not a list of labels"):
        load_model(write_ultralytics(tmp_path / "a.onnx", metadata=ULTRALYTICS | {"names": names}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore:the float32 number")
@pytest.mark.parametrize("kind", ["v8", "v5", "yolox"])
def test_a_file_in_fp16(tmp_path, kind):
    path = write_kind(kind, tmp_path)
    onnx.save(
        convert_float_to_float16(onnx.load(path), op_block_list=["ConstantOfShape", "CumSum"]), path
    )
    assert load_model(path).output.kind == KINDS[kind][1]
    assert boxes_of(detect(path)) == FOUND


@pytest.mark.parametrize("kind", ["v8-nms", "yolox", "demos"])
def test_an_engine_file_builds_with_no_gpu_and_serves_alone(tmp_path, rtx, kind):
    path, options = (
        tmp_path / "alone" / "a.engine",
        ("--compute-capability", "8.9", "--max-batch", 2),
    )
    done = invoke("build", "--model", write_kind(kind, tmp_path), "-o", path, "--json", *options)
    assert (done.json["precision"], done.json["batch_sizes"]) == ("fp16", [1, 2])
    assert "stepped down" not in done.log
    assert boxes_of(detect(path)) == FOUND
