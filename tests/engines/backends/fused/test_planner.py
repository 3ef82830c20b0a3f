"""What the planner fuses, and where it puts the maps. test_kernels.py checks the answers."""

from collections import Counter
from itertools import combinations

import pytest

from tests.support.blocks import write_blocks
from tests.support.foreign import write_detector
from tests.support.int8 import quantized
from tests.support.models import write_stock_model
from tests.support.server import run
from tests.support.zoo import MODELS, write_zoo_model
from yoloserve.engines.backends.fused.planner import arena, plan_model
from yoloserve.engines.backends.fused.planner.steps import Chain
from yoloserve.engines.errors import UnsupportedModel
from yoloserve.engines.loaders.onnx.file import export_onnx
from yoloserve.engines.loaders.sources import load_model


def kinds(plan):
    return Counter(type(step).__name__ for step in plan.steps)


def test_a_csp_stage_takes_two_kernels_and_stores_only_what_is_read_again(tmp_path):
    _stem, first, second, *_ = plan_model(load_model(write_zoo_model(tmp_path, "stages"))).steps
    assert [link.is_stored for link in first.links] == [False, True, True, True]
    assert [link.activation.kind for link in second.links] == ["mish", "swish", "leaky"]
    assert second.links[0].shortcut is first.links[2].output
    assert second.links[2].joined is first.links[1].output
    assert not second.links[0].is_stored


def test_in_int8_the_same_kernels_round_their_own_results(tmp_path):
    plan = plan_model(quantized(load_model(write_zoo_model(tmp_path, "stages"))))
    stem, first, second, *_ = plan.steps
    assert [len(step.links) for step in (stem, first, second)] == [1, 4, 3]
    assert all(link.output.is_int8 for step in (stem, first, second) for link in step.links)
    assert second.links[0].shortcut is first.links[2].output
    assert not any(output.is_int8 for output in plan.outputs)


def test_yolov4_needs_no_copy_and_shares_its_memory(shared, tmp_path):
    cfg = write_stock_model(shared, tmp_path, "yolov4")
    plan = plan_model(load_model(cfg))
    cfg.with_suffix(".weights").unlink()
    assert kinds(plan) == {"Chain": 89, "Slide": 3, "Combine": 2}  # SPP's pools, and upsampling
    assert sum(len(step.links) for step in plan.steps if isinstance(step, Chain)) == 110
    assert arena.place_maps(plan, 16).size < 450 << 20


@pytest.mark.parametrize("large_map", [30_000, 1 << 30])
@pytest.mark.parametrize("name", MODELS)
def test_maps_that_one_step_uses_never_share_memory(tmp_path, monkeypatch, name, large_map):
    monkeypatch.setattr(arena, "LARGE_MAP", large_map)
    plan = plan_model(load_model(write_zoo_model(tmp_path, name)))
    places = arena.place_maps(plan, 7)
    for index, images in places.rounds(7):
        step = plan.steps[index]
        roots = {used.root for used in (*step.reads(), *step.writes()) if not used.is_input}
        starts = {root: places.offset(root, images.start) for root in roots}
        spans = [(start, start + len(images) * root.image_bytes) for root, start in starts.items()]
        assert all(end <= places.size for _, end in spans)
        assert all(a[1] <= b[0] or b[1] <= a[0] for a, b in combinations(spans, 2))


@pytest.mark.parametrize("keep_plugins", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_our_onnx_export_gives_the_same_steps(tmp_path, name, keep_plugins):
    model = load_model(write_zoo_model(tmp_path, name))
    (path := tmp_path / "x.onnx").write_bytes(export_onnx(model, keep_plugins).SerializeToString())
    assert kinds(plan_model(load_model(path))) == kinds(plan_model(model))


def test_an_interleaved_graph_with_splits_takes_no_copy_and_fuses_its_activations(tmp_path):
    model = load_model(write_blocks(tmp_path, "11"))
    plan = plan_model(model)
    assert kinds(plan) == {"Chain": 11, "Slide": 2, "Attend": 1, "Combine": 1, "Decode": 1}
    first, second, *_ = plan.steps
    _stem, whole, of_half = first.links
    assert of_half.source is whole.output
    assert second.links[0].shortcut.parent is second.links[1].joined is whole.output
    # In INT8 the attention stays in FP16. Its values and its result are rounded for their readers.
    assert kinds(plan_model(quantized(model))) == kinds(plan) + Counter(Combine=2)


@pytest.mark.parametrize(
    ("name", "launches"),
    [
        ("yolov8n-dynamic-int8", {"Chain": 49, "Slide": 3, "Decode": 1}),
        ("yolo11n-320-dynamic-int8", {"Chain": 59, "Slide": 10, "Attend": 1, "Decode": 1}),
        ("yolo26n-dynamic-int8", {"Chain": 65, "Slide": 11, "Attend": 2, "Decode": 1}),
        ("yolov5n-fp16", {"Chain": 32, "Slide": 3}),
        ("yolox-nano", {"Chain": 43, "Slide": 33, "Decode": 1}),
    ],
)
def test_stock_files_copy_only_to_upsample(shared, name, launches):
    plan = plan_model(load_model(shared / f"data/onnx/{name}.onnx"))
    assert kinds(plan) == launches | {"Combine": 2}


def test_a_foreign_graph_is_refused_by_the_operators_names(tmp_path):
    path = write_detector(tmp_path / "foreign.onnx")
    with pytest.raises(UnsupportedModel, match=r"GroupNormalization_TRT.*ScatterND"):
        plan_model(load_model(path))
    done = run("build", "--model", path, "--backend", "fused", "--compute-capability", "8.0")
    assert (done.returncode, "ScatterND" in done.stderr) == (1, True)
    assert "Use --backend tensorrt" in done.stderr.splitlines()[-1]
