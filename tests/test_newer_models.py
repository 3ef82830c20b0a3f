"""The commands of docs/newer-models.md, on a Darknet model and one in Ultralytics' layout."""

import json
import re
from contextlib import chdir
from pathlib import Path

import pytest

from tests.support.families import BOX, write_tensorrt_demos, write_ultralytics, write_yolox
from tests.support.models import blob_picture, encode, write_blob_model
from tests.support.server import Server, wait_until
from tests.test_training import shell

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[1] / "docs/newer-models.md").read_text()
TRY, COMPARE, SERVE, ASK, SWITCH = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
PHOTO = encode(blob_picture((0, 0, 0)))
OLD_BOX, NEW_BOX = [0, 0, 32, 32], BOX.tolist()


@pytest.fixture
def folder(tmp_path_factory):
    """Its labels have the new model's box."""
    root = tmp_path_factory.mktemp("team")
    write_blob_model(root, "old")
    write_ultralytics(root / "new.onnx")
    (root / "val").mkdir()
    for name in ("photo.jpg", "val/a.png"):
        (root / name).write_bytes(PHOTO)
    (root / "val/a.txt").write_text(f"0 {18 / 192} {14 / 128} {20 / 192} {24 / 128}\n")
    return root


def serving(command, *more):
    return Server(*command.split()[2:], *more, "--replicas", 1, "--backend", "cpu")


def box_of(reply):
    (found,) = reply["images"][0]["detections"]
    return [round(side) for side in found["box"].values()]


def test_try_and_compare(folder):
    done = shell(TRY, folder)
    assert "red" in done.stdout
    assert "new: recognised as ultralytics, 192x128, 3 classes" in done.stderr
    table = shell(COMPARE, folder).stdout
    assert re.search(r"all +new +1 +1\.0", table)
    assert re.search(r"all +old +1 +0\.0", table)


def test_both_are_served_and_counted_apart(folder):
    with chdir(folder), serving(SERVE) as server:
        ask = ASK.replace("8000", str(server.port)).replace("curl", "curl -w '\\n'")
        old, new, *counters = shell(ask, folder).stdout.splitlines()
        assert (box_of(json.loads(old)), box_of(json.loads(new))) == (OLD_BOX, NEW_BOX)
        for name in ("old", "new"):
            labels = f'model="{name}",route="/detect",status="200"'
            assert f"yoloserve_requests_total{{{labels}}} 1.0" in counters
            wait_until(lambda line=f'"route":"/detect","model":"{name}"': line in server.log)
        models = server.client.get("/models").json()["models"]
        assert [model["family"] for model in models] == ["darknet", "ultralytics"]

        # A name that is no model's must not become a series.
        assert server.detect(PHOTO, model="other").status_code == 404
        assert 'model="other"' not in server.client.get("/metrics").text


def test_the_default_is_switched_and_can_then_change_its_family(folder, tmp_path):
    """With one more model, whose cfg lies in another folder."""
    raw = write_tensorrt_demos(tmp_path / "raw.onnx")
    cfg = raw.with_suffix(".cfg").rename(folder / "val" / "heads.cfg")
    with chdir(folder), serving(SWITCH, "--watch", "--model", raw, "--cfg", cfg) as server:
        for name, box in (("", NEW_BOX), ("old", OLD_BOX), ("raw", NEW_BOX)):
            assert box_of(server.detect(PHOTO, model=name).json()) == box
        (folder / "new.names").write_text("red\ngreen\nblue\n")
        write_yolox(folder / ".next.onnx").replace(folder / "new.onnx")
        wait_until(lambda: server.client.get("/models").json()["models"][0]["family"] == "yolox")
        assert box_of(server.detect(PHOTO).json()) == NEW_BOX
