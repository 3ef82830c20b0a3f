"""The families' files in INT8: as other tools quantise them, and as we do."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime import quantization

from tests.service.cli.support import invoke
from tests.support.families import boxes_of, write_kind
from tests.support.models import blob_picture, encode
from yoloserve.engines.backends.onnxruntime import CpuRunner, graph_of
from yoloserve.engines.build.comparison import probe_pictures
from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.sources import load_model

from .support import FOUND, PICTURE, detect


class Photos(quantization.CalibrationDataReader):
    def __init__(self):
        self._left = [PICTURE[None, ..., ::-1].transpose(0, 3, 1, 2) / np.float32(255)]

    def get_next(self):
        return {"images": self._left.pop()} if self._left else None


def quantise(path, form, **options):
    if form == "dynamic":
        quantization.quantize_dynamic(path, path, weight_type=quantization.QuantType.QUInt8)
    else:
        kinds = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
        form = quantization.QuantFormat[form]
        quantization.quantize_static(path, path, Photos(), form, **kinds, **options)
    return path


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_a_quantised_file_runs_as_it_is_on_the_cpu_and_in_floats_elsewhere(tmp_path, form):
    path = write_kind("v5", tmp_path)
    model = load_model(quantise(path, form, op_types_to_quantize=["Conv", "Relu"]))
    assert boxes_of(detect(path, query={"confidence": 0.9}))[0][0] == 0
    pictures = probe_pictures(model)[:1]
    ((own,),) = onnxruntime.InferenceSession(path).run(None, {"images": pictures})
    with CpuRunner(model, 1, graph_of(model)) as runner:
        served = runner.run(pictures)[0]
    np.testing.assert_allclose(served[:, 5:], own[:, 4:5] * own[:, 5:], atol=1e-6)

    assert model.output.kind == "anchors"
    assert {node.op_type for node in model.network().nodes} <= {
        "Conv",
        "Relu",
        "Sigmoid",
        "Identity",
    }
    invoke("export", "--model", path, "-o", tmp_path / "floats.onnx")
    assert boxes_of(detect(tmp_path / "floats.onnx")) == FOUND


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_file_whose_scores_were_quantised_with_its_boxes_is_refused(tmp_path, form):
    with pytest.raises(ModelError, match=r"ruined.*multiple of 0\.7"):
        load_model(quantise(write_kind("v8", tmp_path), form))


def test_the_stock_file_that_int8_ruined_is_refused(shared):
    with pytest.raises(ModelError, match=r"multiple of 1\.25"):
        load_model(shared / "data/onnx/yolo11n-ruined-by-int8.onnx")


@pytest.mark.parametrize("kind", ["v8-nms", "26", "v5", "yolox"])
def test_int8_with_its_guard(tmp_path, kind):
    (folder := tmp_path / "pictures").mkdir()
    for number in range(12):
        picture = blob_picture((number % 3, number % 6, number % 4), (2, 5 - number // 3, 0))
        (folder / f"{number}.png").write_bytes(encode(picture))
    path, options = (
        tmp_path / "int8.onnx",
        ("--precision", "int8", "--calibration", folder, "--json"),
    )
    facts = invoke("export", "--model", write_kind(kind, tmp_path), "-o", path, *options).json
    assert facts["agreement"] > 0.97
    assert facts["int8_layers"] >= 3
    assert boxes_of(detect(path, PICTURE[:, :128])) == FOUND
