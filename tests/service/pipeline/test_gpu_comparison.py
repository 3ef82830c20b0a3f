"""The start-up comparison, with a real network and the lane's kernels run on the CPU."""

from dataclasses import replace

import pytest

from tests.support.host_gpu import HostRunner, upload, use_host_gpu
from yoloserve.engines.backends.onnxruntime import CpuRunner
from yoloserve.engines.conventions import Input, Suppression
from yoloserve.engines.errors import EngineError
from yoloserve.engines.loaders.sources import load_model
from yoloserve.service.pipeline.gpu import lane as lane_module
from yoloserve.service.pipeline.gpu.comparison import check_lane

pytestmark = pytest.mark.slow

WITH_OWN_NMS = {
    "input": Input("ultralytics", 114, "opencv"),
    "suppression": Suppression(one_label=True, iou=0.3, confidence=0.99, most=300),
}


@pytest.fixture(params=[{}, WITH_OWN_NMS], ids=["darknet", "ultralytics"])
def compare(monkeypatch, request):
    use_host_gpu(monkeypatch)
    model = replace(load_model("codes", size=(96, 96)), **request.param)
    with CpuRunner(model, threads=1) as network:
        runner = HostRunner(model, network.run, batch_sizes=[1, 2])
        yield lambda: check_lane(lane_module.GpuLane(model, runner), model, upload)


def test_it_passes_the_kernels_that_ship(compare):
    compare()  # it raises on a disagreement


@pytest.mark.parametrize(
    ("kernel", "right", "wrong", "step"),
    [
        ("RESIZE", "1.0f / 255", "1.0f / 250", "resize"),
        ("NMS", "> slot.iou", "> 2 * slot.iou", "NMS"),
        ("NMS", "slot.agnostic", "false", "NMS"),
        ("NMS", "slot.by_class", "false", "NMS"),
    ],
)
def test_it_fails_a_wrong_kernel(compare, tmp_path, monkeypatch, kernel, right, wrong, step):
    source = getattr(lane_module, kernel)
    (tmp_path / source.name).write_text(source.read_text().replace(right, wrong))
    monkeypatch.setattr(lane_module, kernel, tmp_path / source.name)
    with pytest.raises(EngineError, match=f"the GPU's {step} differs"):
        compare()
