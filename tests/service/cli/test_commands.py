import inspect
import json
import os
import subprocess
import sys

import cv2
import pytest

from tests.support.models import blob_picture, encode
from tests.support.server import run
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.service.cli.bench import SAMPLE
from yoloserve.service.cli.serve import serve
from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.settings import Settings


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "in/[b]old 7.PNG").write_bytes(encode(blob_picture((0, 1, 2))))
    (tmp_path / "in/deep/9.jpg").write_bytes(encode(blob_picture((2, 3, 0), scale=2)))
    return tmp_path / "in"


def test_detect_prints_the_servers_body(blobs, server, folder):
    path = folder / "[b]old 7.PNG"
    reply = server.client.post("/detect", files={"x": (path.name, path.read_bytes())})
    assert json.loads(run("detect", "--model", blobs, "--json", path).stdout) == reply.json()


def test_detect_carries_on_past_a_bad_file_and_saves_the_rest(blobs, folder, tmp_path):
    (folder / "bad 1.jpg").write_bytes(b"text")
    (kept := tmp_path / "labels/deep/9.txt").parent.mkdir(parents=True)
    kept.write_text("somebody's work")
    saves = ["--save", tmp_path / "out", "--save-labels", tmp_path / "labels"]
    done = run("detect", "--model", blobs, folder, *saves, "--save-coco", tmp_path / "c.json")
    assert (done.returncode, "bad 1.jpg: not an image" in done.stderr) == (1, True)
    assert "[b]old 7.PNG red 0.99 32 64 64 96" in " ".join(done.stdout.split())
    assert cv2.imread(str(tmp_path / "out/deep/9.jpg")).shape == (256, 384, 3)
    label = (tmp_path / "labels/[b]old 7.txt").read_text()
    assert (label, kept.read_text()) == (
        "0 0.250000 0.625000 0.166667 0.250000\n",
        "somebody's work",
    )
    results = json.loads((tmp_path / "c.json").read_text())
    found = [(item["image_id"], item["category_id"], item["bbox"]) for item in results]
    assert found == [(7, 1, [32, 64, 32, 32]), (9, 3, [192, 0, 64, 64])]


def test_save_never_overwrites_a_source(blobs, folder):
    before = (folder / "deep/9.jpg").read_bytes()
    assert "would overwrite" in run("detect", "--model", blobs, folder, "--save", folder).stderr
    assert (folder / "deep/9.jpg").read_bytes() == before


def test_only_a_first_try_falls_back_to_the_built_in_model(folder):
    done = run("detect", "--json", SAMPLE)
    assert (json.loads(done.stdout)["model"], "built-in model codes" in done.stderr) == (
        "codes",
        True,
    )
    for arguments in (
        ["detect", "--model", "yolov4-tiny", SAMPLE],
        ["bench"],
        ["eval", "--images", folder],
    ):
        done = run(*arguments)
        assert (done.returncode, "could not download" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["serve", "--model", "missing.cfg"], "there is no file missing.cfg"),
        (["serve", "--model", "codes", "--port", "70000"], "YOLOSERVE_PORT"),
        (
            ["serve", "--model", "codes", "--backend", "cpu", "--preprocess", "gpu"],
            "--preprocess auto",
        ),
        (["detect", "--model", "codes", "--size", "400x400", SAMPLE], "multiples"),
        (["detect", "--model", "codes", "missing.jpg"], "missing.jpg: No such file"),
        (["export", "--model", "codes", "-o", "model.weights"], "must end in .onnx"),
        (["bench", "--url", "http://127.0.0.1:1"], "Is the server running"),
    ],
)
def test_a_mistake_prints_its_cause_and_no_traceback(arguments, cause):
    done = run(*arguments)
    assert done.returncode == 1
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_a_demanded_gpu_that_is_missing_is_an_error():
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = run("serve", "--model", "codes", "--backend", "tensorrt", env=hidden)
    assert (done.returncode, "needs a GPU" in done.stderr) == (1, True)
    assert "backend cpu: " in run("detect", "--model", "codes", SAMPLE, env=hidden).stderr


def test_every_option_of_serve_is_a_variable(monkeypatch):
    options = Settings.model_fields.keys() - {"cameras_file"}  # which `serve` fills in
    assert inspect.signature(serve).parameters.keys() == options
    monkeypatch.setenv("YOLOSERVE_MODEL", "a.cfg, b.cfg")
    monkeypatch.setenv("YOLOSERVE_PORT", "1")
    monkeypatch.setenv("YOLOSERVE_API_KEY", "")
    settings = Settings.given(port=2, model=None)
    assert (settings.model, settings.port, settings.api_key) == (["a.cfg", "b.cfg"], 2, None)


def test_doctor():
    rows = dict(line.split(None, 1) for line in run("doctor").stdout.splitlines())
    assert rows.keys() >= {"driver", "GPU", "TensorRT", "decoder", "video"}
    assert rows["backend"].strip() == choose_backend("auto").name


def test_bench_measures_a_model_and_a_server(blobs, server):
    for subject in (["--model", blobs], ["--url", server.url]):
        figures = json.loads(
            run("bench", *subject, "--seconds", 0.2, "--clients", 2, "--json").stdout
        )
        assert figures["images_per_second"] > 0
        assert figures["latency_ms"]["p50"] <= figures["latency_ms"]["p99"]
        assert figures["one_client"]["stages_ms"].keys() >= {"decode", "network", "nms"}


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1-xl"])
def test_eval_gives_darknets_ap(shared, name):
    answers, coco = json.loads((shared / f"expected/{name}.json").read_text()), shared / "data/coco"
    data = ["--annotations", coco / "instances.json", "--images", coco / "images"]
    scores = json.loads(run("eval", "--model", shared / answers["cfg"], *data, "--json").stdout)
    print(scores["ap"], scores["ap50"], answers["coco"])
    for key in ("ap", "ap50"):
        assert scores[key] == pytest.approx(answers["coco"][key], abs=0.002)


def test_eval_reads_darknet_labels_as_people_save_them(blobs, folder, tmp_path):
    (folder / "[b]old 7.TXT").write_bytes(b"\xef\xbb\xbf0  .25\t0.625 0.1667 0.25 \r\n\r\n")
    (folder / "deep/9.txt").write_text("2 0.5833 0.125 0.1667 0.25\n1 0.1 0.9 0.1 0.1")
    done = run("eval", "--model", blobs, "--images", folder, "--plot", tmp_path / "pr.png")
    rows = [line.split() for line in done.stdout.splitlines()[1:]]
    assert [row[:4:3] for row in rows] == [
        ["red", "1.000"],
        ["green", "0.000"],
        ["blue", "1.000"],
        ["all", "0.667"],
    ]
    assert cv2.imread(str(tmp_path / "pr.png")) is not None
    (folder / "deep/9.txt").write_text("\n2 192 0 64 64")
    assert "9.txt, line 2" in run("eval", "--model", blobs, "--images", folder).stderr


def test_eval_matches_coco_categories_by_name(blobs, folder, tmp_path):
    coco = {
        "images": [{"id": "x", "file_name": "deep\\9.jpg"}],
        "categories": [{"id": 0, "name": "shapes"}, {"id": 5, "name": "Blue"}],
        "annotations": [{"image_id": "x", "category_id": 5, "bbox": [192, 0, 64, 64]}],
    }
    path, arguments = tmp_path / "c.json", ["eval", "--model", blobs, "--images", folder, "--json"]
    path.write_text(json.dumps(coco), "utf-8-sig")
    assert json.loads(run(*arguments, "--annotations", path).stdout)["ap"] == 1
    path.write_text(json.dumps(coco).replace("Blue", "purple"))
    assert "purple" in run(*arguments, "--annotations", path).stderr


CTRL_C_AT_AN_IMPORT = """
import os, runpy, signal, sys

def press_ctrl_c(event, arguments):
    if event == "import" and arguments[0].startswith(module):
        os.kill(os.getpid(), signal.SIGINT)

module, sys.argv = sys.argv[1], ["yoloserve", *sys.argv[2:]]
signal.signal(signal.SIGINT, signal.default_int_handler)  # the tests may run in the background
sys.addaudithook(press_ctrl_c)
runpy.run_module("yoloserve.service.cli", run_name="__main__")
"""


def run_with_ctrl_c(module, *arguments):
    command = [sys.executable, "-c", CTRL_C_AT_AN_IMPORT, module, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("module", ["numpy", "typer", "cv2"])
def test_ctrl_c_during_the_imports_prints_nothing(module):
    done = run_with_ctrl_c(module, "doctor")
    assert (done.returncode, done.stdout, done.stderr) == (130, "", "")


def test_a_command_imports_no_other():
    program = """
import atexit, sys
from yoloserve.service.cli import main

atexit.register(lambda: print(*sys.modules))
main()
"""
    command = [sys.executable, "-c", program, "detect"]
    words = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout.split()
    assert "yoloserve.service.cli.detect" in words
    assert not {"yoloserve.service.cli.track", "requests"} & set(words)


def test_ctrl_c_while_serve_imports_ray_prints_no_traceback(blobs):
    options = ("--model", blobs, "--backend", "cpu", "--port", *reserve_ports(1))
    done = run_with_ctrl_c("ray._private.worker", "serve", *options)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False)


def test_a_damaged_file_gets_our_message_and_not_opencvs(blobs, tmp_path):
    (tmp_path / "cut.bmp").write_bytes(encode(blob_picture(), ".bmp")[:2000])
    done = run("detect", "--model", blobs, "--backend", "cpu", tmp_path / "cut.bmp")
    assert "BMP image is damaged" in done.stdout + done.stderr
    assert "imdecode" not in done.stderr
