"""`--precision int8` as users meet it: the pictures, the guard, the cache and the commands."""

import json
import logging
import os
import re

import numpy as np
import pytest
from PIL import Image

from tests.support.int8 import write_blob_pictures
from tests.support.models import BLOBS, blob_picture, write_blob_model, write_weights
from tests.support.server import run
from tools.codes.dataset import write_dataset
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.backends.onnxruntime import CpuRunner
from yoloserve.engines.errors import CalibrationError
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.engines.quantize.cache import GpuJudge, load_or_quantize
from yoloserve.service import Detector
from yoloserve.service.pipeline import cpu
from yoloserve.service.pipeline.int8 import CalibrationFolder, at_precision

PICTURE = blob_picture((0, 0, 0), (1, 2, 1, 0.8))
PASS = "[convolutional]\nfilters=3\nsize=1\nactivation=linear\n\n"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("YOLOSERVE_CACHE_DIR", str(tmp_path / "cache"))
    caplog.set_level(logging.INFO)


@pytest.fixture
def pictures(tmp_path):
    return write_blob_pictures(tmp_path / "pictures")


def int8(model, pictures, size=None, **options):
    chosen = Options(precision="int8", calibration=pictures, **options)
    return at_precision(load_model(model, size=size), chosen, choose_backend("cpu"))


def write_fragile_model(folder, offsets):
    """`blobs`, with layers that pass its colours on. 8 bits cannot hold them beside an offset."""
    cfg = write_blob_model(folder, "fragile")
    values = np.frombuffer(cfg.with_suffix(".weights").read_bytes()[20:], "<f4")
    head = "[convolutional]\nfilters=8"
    cfg.write_text(BLOBS.replace(head, PASS * (len(offsets) + 1) + head))
    layers = (np.append(np.full(3, bias), np.eye(3)) for bias in np.diff([0, *offsets, 0]))
    write_weights(cfg.with_suffix(".weights"), values[:12], *layers, values[12:])
    return cfg


def test_it_finds_what_fp32_finds(blobs, pictures):
    with Detector(blobs, backend="cpu") as exact:
        expected = exact.detect(PICTURE)
    with Detector(blobs, backend="cpu", precision="int8", calibration=pictures) as detector:
        actual = detector.detect(PICTURE)
    assert [found.label for found in actual.detections] == ["red", "green"]
    assert 0 < np.abs(actual.scores - expected.scores).max() < 0.02


def test_the_guard_keeps_the_harmful_layer_in_floating_point(tmp_path, pictures):
    cfg = write_fragile_model(tmp_path, offsets=[0, 3000, 0])
    unguarded, guarded = int8(cfg, pictures, min_agreement=0), int8(cfg, pictures)
    assert (unguarded.int8.int8_layers, unguarded.int8.agreement) == (5, None)
    assert (guarded.int8.int8_layers, guarded.int8.layers) == (4, 6)
    assert guarded.int8.agreement > 0.95
    with (
        Detector(unguarded.files[0], backend="cpu") as bad,
        Detector(guarded.files[0], backend="cpu") as good,
    ):
        assert good.detect(PICTURE).class_ids.tolist() == [0, 1]
        assert bad.detect(PICTURE).class_ids.tolist() != [0, 1]


def test_the_guard_refuses_scores_that_collapse(tmp_path, pictures):
    cfg = write_fragile_model(tmp_path, offsets=[3000] * 4)
    with pytest.raises(CalibrationError, match=r"at best 0\.\d+.*limit is 0\.\d+.*--min-agreement"):
        int8(cfg, pictures)
    assert not list((tmp_path / "cache").rglob("*.onnx"))


@pytest.mark.slow
def test_the_default_limit_is_higher_for_a_precise_model(shared, tiny, tmp_path, caplog):
    """At an agreement of 0.88, `codes` has lost 0.05 of AP, and yolov4-tiny next to none."""
    photos = sorted((shared / "data/coco/images").iterdir())[:20]
    write_dataset(photos, tmp_path, rounds=1, seed=0)
    for model in ("codes", tiny):
        int8(model, tmp_path / "images")
    precise, rough = map(float, re.findall(r"must reach ([\d.]+)", caplog.text))
    assert 0.8 <= rough < 0.9 < 0.94 < precise <= 0.97


def test_the_guard_judges_the_backend_that_will_serve(blobs, pictures):
    class Blind(CpuRunner):
        def run(self, images):
            return super().run(0 * images)

    model, judge = load_model(blobs), GpuJudge("blind", lambda model: Blind(model, 1))
    assert load_or_quantize(model, CalibrationFolder(pictures, model), 0.8).int8.agreement > 0.95
    with pytest.raises(CalibrationError, match=r"at best 0\.000"):
        load_or_quantize(model, CalibrationFolder(pictures, model), 0.8, judge)


def test_it_calibrates_again_only_when_content_changes(tmp_path, pictures, caplog):
    cfg = write_blob_model(tmp_path)

    def calibrates(**options):
        caplog.clear()
        int8(cfg, pictures, **options)
        return "calibrating" in caplog.text

    def change_in_place(path, data):
        before = path.stat()
        path.write_bytes(data)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert (calibrates(), calibrates()) == (True, False)
    (pictures / "0.png").rename(pictures / "renamed.PNG")
    assert not calibrates()
    change_in_place(
        pictures / "1.png", (write_blob_pictures(tmp_path / "b", 1, seed=1) / "0.png").read_bytes()
    )
    assert calibrates()
    weights = cfg.with_suffix(".weights")
    change_in_place(weights, weights.read_bytes()[:-4] + np.float32(2.01).tobytes())
    assert calibrates()
    assert calibrates(size=(224, 128))
    int8(cfg, pictures).files[0].write_bytes(b"damaged")
    assert (calibrates(), calibrates()) == (True, False)


def test_a_bad_picture_is_skipped_by_name_and_few_objects_are_enough(blobs, tmp_path, caplog):
    pictures = write_blob_pictures(tmp_path / "pictures", 50, with_objects=8)
    (pictures / "cut.png").write_bytes((pictures / "0.png").read_bytes()[:80])
    (pictures / "gone.jpg").symlink_to("nowhere")
    assert int8(blobs, pictures).int8.agreement > 0.95
    assert caplog.text.count("cut.png") == caplog.text.count("gone.jpg") == 1


@pytest.mark.parametrize(
    ("count", "with_objects", "message"),
    [(0, 0, "holds 0 different"), (9, 9, "holds 9 different"), (20, 0, "finds nothing")],
)
def test_unfit_pictures_get_advice(blobs, tmp_path, count, with_objects, message):
    pictures = write_blob_pictures(tmp_path / "pictures", count, with_objects)
    with pytest.raises(CalibrationError, match=f"{message}.*Bring 50 or more"):
        int8(blobs, pictures)


def test_dark_pictures_give_a_warning_at_every_start(tmp_path, pictures, caplog):
    cfg = write_blob_model(tmp_path)
    assert "nearly black" not in " ".join(int8(cfg, pictures).int8.warnings)
    dark = write_blob_pictures(tmp_path / "dark", brightness=(0.1, 0.2))
    file = int8(cfg, dark, min_agreement=0).files[0]
    caplog.clear()
    Detector(file, backend="cpu").close()
    assert "nearly black" in caplog.text


@pytest.mark.parametrize("count", [49, 50])
def test_fewer_pictures_than_advised_give_a_warning_at_every_start(blobs, tmp_path, count, caplog):
    pictures = write_blob_pictures(tmp_path / "pictures", count, with_objects=count)
    (pictures / "unreadable.png").write_text("text")
    (pictures / "copy.png").write_bytes((pictures / "0.png").read_bytes())
    for _ in ("calibrated", "cached"):
        caplog.clear()
        int8(blobs, pictures, min_agreement=0)
        assert (f"calibrated on only {count} different" in caplog.text) == (count < 50)


def test_calibration_sees_the_inputs_that_detection_does(tmp_path, monkeypatch):
    cfg = write_blob_model(tmp_path)
    cfg.write_text(BLOBS.replace("channels=3", "channels=3\nletter_box=1"))
    (folder := tmp_path / "one").mkdir()
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(PICTURE[:90, :, 1]).save(folder / "grey.jpg", exif=turned)
    seen, to_input = [], cpu.to_input
    monkeypatch.setattr(cpu, "to_input", lambda *given: seen.append(to_input(*given)) or seen[-1])
    with Detector(cfg, backend="cpu") as detector:
        detector.detect(folder / "grey.jpg")
    pictures = CalibrationFolder(folder, load_model(cfg))
    np.testing.assert_array_equal(pictures.read(pictures.digests[0]), seen[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "needs --calibration"),
        ({"calibration": "."}, "are for --precision int8"),
        ({"precision": "int8", "calibration": "nowhere"}, "not a folder"),
        ({"precision": "int8", "calibration": ".", "min_agreement": 80}, "from 0 to 1"),
    ],
)
def test_options_that_do_not_fit(blobs, options, message):
    with pytest.raises(ValueError, match=message):
        Detector(blobs, backend="cpu", **options)


def test_an_exported_file_runs_in_int8_with_no_option(blobs, pictures, tmp_path):
    file = tmp_path / "small.onnx"
    options = ("--precision", "int8", "--calibration", pictures, "-o", file, "--json")
    done = run("export", "--model", blobs, *options)
    facts = json.loads(done.stdout or pytest.fail(done.stderr))
    assert (facts["int8_layers"], facts["layers"], facts["agreement"] > 0.95) == (1, 2, True)
    assert "Measuring ranges" in done.stderr
    with Detector(file, backend="cpu") as detector:
        assert detector._pipeline.describe()["precision"] == "int8"
        assert [found.label for found in detector.detect(PICTURE).detections] == ["red", "green"]
