"""Real engines, built ahead of time by TensorRT-RTX."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.foreign import write_detector
from tests.support.models import write_blob_model, write_stock_model
from tests.support.server import COMMAND, run
from yoloserve.engines.build.cache import load_or_build, recipe_for
from yoloserve.engines.errors import EngineError
from yoloserve.engines.loaders.engine_file import read_bundle
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options

pytestmark = pytest.mark.usefixtures("rtx")

AHEAD = ["--compute-capability", "8.9", "--max-batch", "1", "--json"]


@pytest.fixture
def blob_recipe(blobs):
    model = load_model(blobs)
    return model, recipe_for(model, Options(plugins="none", max_batch=1), "8.9")


def build(*arguments):
    done = run("build", *AHEAD, *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


@pytest.mark.slow
def test_yolov4_csp_holds_mish_and_yololayer(shared, tmp_path):
    cfg = write_stock_model(shared, tmp_path, "yolov4-csp")
    facts, _ = build("--model", cfg, "--plugins", "all")
    assert (facts["plugins"], facts["precision"]) == (["Mish_TRT", "YoloLayer_TRT"], "fp16")
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize(
    ("choice", "held"),
    [
        ("all", ["Mish_TRT", "InstanceNormalization_TRT", "GroupNormalization_TRT", "ScatterND"]),
        ("auto", ["GroupNormalization_TRT"]),
        ("none", []),
    ],
)
def test_a_foreign_detector_holds_the_plugins_asked_for(tmp_path, choice, held):
    facts, _ = build("--model", write_detector(tmp_path / "f.onnx"), "--plugins", choice)
    assert (facts["plugins"], facts["precision"]) == (held, "fp16")


def test_builds_file_serves_alone_and_is_rebuilt_on_a_mismatch(blobs, tmp_path, cache, caplog):
    file = tmp_path / "out" / "blobs.engine"
    assert build("--model", blobs, "--plugins", "all", "-o", file)[0]["file"] == str(file)
    shutil.rmtree(cache)
    model = load_model(file)
    assert model.labels == ("red", "green", "blue")
    same = load_or_build(model, recipe_for(model, Options(), "8.9"))
    assert same == read_bundle(file)
    other = load_or_build(model, recipe_for(model, Options(), "8.6"))
    assert "capability was 8.9 and is 8.6" in caplog.text
    assert same.manifest.plugins == other.manifest.plugins == ("Mish_TRT", "YoloLayer_TRT")
    assert other.members != same.members


def test_a_changed_recipe_is_rebuilt_with_one_line_saying_why(blob_recipe, caplog):
    model, recipe = blob_recipe
    assert load_or_build(model, recipe) == load_or_build(model, recipe)
    assert caplog.text.count("building the engine") == 1
    changes = {"tensorrt": "12", "source": "x", "precision": "fp32", "batches": (2,)}
    load_or_build(model, recipe.model_copy(update=changes | {"capability": "12.0"}))
    (line,) = (message for message in caplog.messages if " was " in message)
    for reason in ("and is 12;", "plugin build", "precision was fp16", "batches", "capability"):
        assert reason in line


def test_the_key_follows_the_files_content_and_the_size(tmp_path):
    cfg = write_blob_model(tmp_path)
    digests = [load_model(cfg).digest, load_model(cfg, size=(64, 64)).digest]
    assert load_model(write_blob_model(tmp_path, "copy")).digest == digests[0]
    for path in (cfg, cfg.with_suffix(".weights")):
        path.write_bytes(path.read_bytes()[:-1] + b" ")
        digests.append(load_model(cfg).digest)
    assert len(set(digests)) == 4


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[: len(data) // 2], lambda data: data[:2000] + b"!" * 8 + data[2008:]],
)
def test_a_damaged_cache_heals(blob_recipe, cache, caplog, damage):
    manifest = load_or_build(*blob_recipe).manifest
    (path,) = cache.rglob("*.engine")
    path.write_bytes(damage(path.read_bytes()))
    (killed := path.with_name(".partial-killed")).touch()
    assert load_or_build(*blob_recipe) == read_bundle(path)
    assert read_bundle(path).manifest == manifest
    assert "the cached one is damaged" in caplog.text
    assert not killed.exists()


def test_processes_that_start_together_build_once(blobs):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: build("--model", blobs, "--plugins", "none"), range(2))
    assert first[0] == second[0]
    assert (first[1] + second[1]).count("building the engine") == 1


@pytest.mark.parametrize("option", ["ro", "size=8k"])
def test_a_read_only_or_full_disk_is_a_clear_message(blobs, cache, option):
    cache.mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o {option} none "$0" && "$@"', cache]
    if subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("cannot mount a file system in a namespace here")
    command = [*mounted, *COMMAND, "build", "--model", blobs, "--plugins", "none", *AHEAD]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "set YOLOSERVE_CACHE_DIR" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_an_unknown_capability_lists_the_known(blobs):
    with pytest.raises(EngineError, match=r"7\.5.*8\.9.*12\.0"):
        recipe_for(load_model(blobs), Options(), "6.1")
