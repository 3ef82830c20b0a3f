"""`detect` and `eval` with helpers, by their command lines."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.parity import partnered, rows_of
from yoloserve.engines.backends.choice import choose_backend, visible_ids
from yoloserve.service.cli.pools import MANY_PICTURES


def run(*arguments):
    line = [sys.executable, "-m", "yoloserve.service.cli", *map(str, arguments), "--json"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=600)
    assert done.stdout and "Traceback" not in done.stderr, done.stderr
    return done, json.loads(done.stdout)


@pytest.fixture(scope="module")
def copies(gpu, shared, tiny, tmp_path_factory):
    """Ten folders with the same photos and labels, and what one process finds in the first."""
    root = tmp_path_factory.mktemp("copies")
    shutil.copytree(shared / "data/coco/images", root / "0")
    _, alone = run("detect", "--model", tiny, root / "0", "--save-labels", root / "0")
    for number in range(1, 10):
        shutil.copytree(root / "0", root / str(number))
    assert 10 * len(alone["images"]) >= MANY_PICTURES
    return root, alone["images"]


def test_detect_and_eval_give_each_photo_its_own_boxes(copies, tiny, tmp_path):
    """One test, so that pytest's workers do not each build the engine."""
    root, alone = copies
    (tmp_path / "bad.jpg").write_bytes((root / "0" / alone[0]["name"]).read_bytes()[:5000])
    done, body = run("detect", "--model", tiny, tmp_path / "bad.jpg", root)
    bad, *images = body["images"]
    assert (done.returncode, bad["error"]) == (1, "the JPEG image is damaged or cut short")
    names = [f"{number}/{one['name']}" for number in range(10) for one in alone]
    assert [one["name"] for one in images] == names
    expected = [rows_of(one) for one in alone] * 10
    assert sum(map(partnered, expected, map(rows_of, images))) >= 0.98 * sum(map(len, expected))

    done, scores = run("eval", "--model", tiny, "--images", root)
    assert (done.returncode, scores["images"]) == (0, 10 * len(alone))
    assert scores["f1"] > 0.98


def test_every_gpu_takes_part(copies, tiny):
    if not (others := visible_ids(choose_backend("auto").gpus[1:])):
        pytest.skip("this machine has one GPU")
    root, alone = copies
    done, body = run("detect", "--model", tiny, *[root] * 200)
    assert all(f"GPU {name} takes part" in done.stderr for name in others)
    expected, last = [rows_of(one) for one in alone] * 10, body["images"][-10 * len(alone) :]
    assert sum(map(partnered, expected, map(rows_of, last))) >= 0.98 * sum(map(len, expected))
