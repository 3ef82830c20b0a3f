"""Files that are refused: impossible outputs, and kinds of model that we do not run."""

import numpy as np
import onnx
import pytest

from tests.support import families
from tests.support.families import ULTRALYTICS, write_constants, write_ultralytics
from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.sources import load_model


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ([40, 40, 9, 9, 1.25, 0, 0], "scores go from 0 to 1.25"),
        ([40, 40, 9, 9, -7, -9, -3], "scores go from -9 to -3"),
        ([40, 40, 9, 9, np.nan, 0, 0], "NaN"),
        ([0.5, 0.5, 0.1, 0.1, 0.5, 0, 0], "in fractions where pixels are due"),
        ([40, 40, -9, 9, 0.5, 0, 0], "negative sizes"),
        ([40, 40, 9, 9, 0.5, 0, 0, 0], "4 classes.*3 labels"),
    ],
)
def test_impossible_outputs_are_refused(tmp_path, row, problem):
    outputs = {"output0": np.tile(row, (1, 504, 1)).transpose(0, 2, 1)}
    with pytest.raises(ModelError, match=problem):
        load_model(write_constants(tmp_path / "a.onnx", outputs, ULTRALYTICS))


def test_boxes_in_pixels_are_refused(tmp_path):
    with pytest.raises(ModelError, match="in pixels where fractions are due"):
        load_model(families.write_pytorch_yolov4(tmp_path / "a.onnx", units=(192, 128)))


@pytest.mark.parametrize(
    ("shapes", "metadata", "named"),
    [
        ({"output0": (1, 39, 504)}, {"task": "segment"}, "segmentation"),
        ({"output0": (1, 39, 504), "output1": (1, 32, 32, 48)}, {}, "segmentation"),
        ({"output0": (1, 56, 504)}, {"task": "pose"}, "pose"),
        ({"output0": (1, 20, 504)}, {"task": "obb"}, "oriented boxes"),
        ({"output0": (1, 1000)}, {}, "classifier"),
        ({"output0": (1, 300, 6)}, ULTRALYTICS | {"head": "RTDETRDecoder"}, "DETR"),
        ({"dets": (1, 300, 4), "labels": (1, 300, 91)}, {}, "DETR"),
        ({"output": (1, 3, 4, 6, 85)}, {}, "--grid"),
    ],
)
def test_what_we_do_not_run_is_refused_by_name(tmp_path, shapes, metadata, named):
    outputs = {name: np.zeros(shape) for name, shape in shapes.items()}
    with pytest.raises(ModelError, match=named):
        load_model(write_constants(tmp_path / "a.onnx", outputs, metadata))


@pytest.mark.parametrize("ending", ["end2end", "nms"])
def test_a_pose_model_that_selects_for_itself_is_refused_without_its_metadata(tmp_path, ending):
    proto = onnx.load(path := write_ultralytics(tmp_path / "a.onnx", ending, metadata=None))
    proto.graph.node.append(onnx.helper.make_node("Concat", ["output0"] * 2, ["poses"], axis=2))
    proto.graph.output[0].name = "poses"
    onnx.save(proto, path)
    with pytest.raises(ModelError, match="is a pose model"):
        load_model(path, family="yolov5")


def test_a_pytorch_checkpoint_is_refused_with_the_command_that_exports_it(tmp_path):
    (path := tmp_path / "my best.pt").write_bytes(b"PK")
    for source in (path, tmp_path):
        with pytest.raises(ModelError, match=f"yolo export model='{path}' format=onnx"):
            load_model(source)
