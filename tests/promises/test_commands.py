"""Command lines that a release accepted are still read the same way."""

import subprocess
import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from yoloserve.service.cli import app

COMMANDS = typer.main.get_command(app).commands

# Each option has values that it takes. A flag has none.
FLAG = []
MODEL = {
    "--model": ["own.cfg"],
    "--cfg": ["own.cfg"],
    "--names": ["own.names"],
    "--size": ["608x416", "608"],
}
BACKEND = {"--backend": ["auto", "fused", "tensorrt", "cpu"]}
PRECISION = {
    "--precision": ["fp16", "fp32", "int8"],
    "--calibration": ["pictures"],
    "--min-agreement": [0, 0.9],
}
PLUGINS = {"--plugins": ["auto", "all", "none"]}
PREPROCESS = {"--preprocess": ["auto", "opencv", "gpu"]}
TILES = {"--tile": [32], "--overlap": [0, 0.9]}
QUERY = {
    "--confidence": [0, 0.5, 1],
    "--class-confidence": ["person:0.6,car:0.4"],
    "--iou": [0, 0.5, 1],
    "--agnostic": FLAG,
    "--classes": ["dog,2"],
    "--max-detections": [1],
    **TILES,
}
OPTIONS = {
    "serve": {
        **MODEL,
        **BACKEND,
        **PRECISION,
        **PLUGINS,
        **PREPROCESS,
        "--max-batch": [1, 256],
        "--host": ["::1"],
        "--port": [1, 65535],
        "--api-key": ["key"],
        "--cors-origin": ["https://app.example", "*"],
        "--watch": FLAG,
        "--camera": ["door=0"],
        "--cameras": ["cameras.yaml"],
        "--replicas": [1, 6],
        "--ray-address": ["auto"],
        "--json-logs": FLAG,
        "--max-request-mib": [0.5],
        "--max-images": [1],
        "--max-megapixels": [0.5],
        "--max-queue": [1],
        "--deepstack-max-detections": [20],
        "--hang-seconds": [0.5],
    },
    "detect": {
        **MODEL,
        **BACKEND,
        **PRECISION,
        **QUERY,
        "--json": FLAG,
        "--save": ["pictures"],
        "--save-labels": ["labels"],
        "--save-coco": ["coco.json"],
        "--save-crops": ["crops"],
        "--save-coco-dataset": ["annotations.json"],
    },
    "track": {
        **MODEL,
        **BACKEND,
        **PRECISION,
        **QUERY,
        "--line": ["door=384,0,384,576"],
        "--zone": ["yard=0,0,9,0,9,9"],
        "--save": ["out.mp4"],
        "--save-mot": ["tracks.txt"],
        "--json": FLAG,
    },
    "export": {
        **MODEL,
        **PRECISION,
        "--precision": ["fp32", "int8"],
        "--output": ["b.onnx"],
        "-o": ["b.onnx"],
        "--keep-plugins": FLAG,
        "--json": FLAG,
    },
    "build": {
        **MODEL,
        "--backend": ["tensorrt", "fused"],
        **PRECISION,
        **PLUGINS,
        "--max-batch": [1, 256],
        "--compute-capability": ["8.9"],
        "--output": ["b.engine"],
        "-o": ["b.engine"],
        "--json": FLAG,
    },
    "bench": {
        **MODEL,
        **BACKEND,
        **PRECISION,
        **PLUGINS,
        **PREPROCESS,
        "--url": ["http://127.0.0.1:8000"],
        "--image": ["a.jpg"],
        "--clients": [1, 1024],
        "--seconds": [0.1, 3600],
        "--api-key": ["key"],
        "--json": FLAG,
    },
    "eval": {
        **MODEL,
        **BACKEND,
        **PRECISION,
        **PREPROCESS,
        "--images": [".."],
        "--annotations": ["coco.json"],
        "--confidence": [0, 0.5, 1],
        "--iou": [0, 0.5, 1],
        **TILES,
        "--label-names": [__file__],
        "--plot": ["curves.png"],
        "--confusion": ["matrix.csv"],
        "--save-worst": ["worst"],
        "--worst": [5],
        "--json": FLAG,
    },
    "doctor": {},
}
REQUIRED = {
    "detect": ["a.jpg"],
    "track": ["a.mp4"],
    "export": ["-o", "a.onnx"],
    "eval": ["--images", "."],
}
QUERY_DEFAULTS = {
    "--confidence": 0.25,
    "--iou": 0.45,
    "--classes": None,
    "--max-detections": 300,
    "--tile": None,
    "--overlap": 0.2,
    "--json": False,
}
DEFAULTS = {
    "detect": QUERY_DEFAULTS,
    "track": QUERY_DEFAULTS,
    "export": {"--keep-plugins": False},
    "build": {"--compute-capability": None, "--output": None, "--json": False},
    "bench": {"--url": None, "--seconds": 5, "--json": False},
    "eval": {
        "--annotations": None,
        "--confidence": 0.005,
        "--iou": 0.45,
        "--worst": 20,
        "--json": False,
    },
}


def parse(command, *words):
    """What a command would be given, by each spelling of its options. It is not run."""
    line = [*REQUIRED.get(command, ()), *map(str, words)]
    values = COMMANDS[command].make_context(command, line).params
    return {name: values.get(p.name) for p in COMMANDS[command].params for name in p.opts}


@pytest.mark.parametrize("command", OPTIONS)
def test_a_command_needs_no_more_than_it_did(command):
    parse(command)


@pytest.mark.parametrize(("command", "option"), [(c, o) for c in OPTIONS for o in OPTIONS[c]])
def test_an_option_takes_what_it_took(command, option):
    if OPTIONS[command][option] is FLAG:
        assert not parse(command)[option]
        assert parse(command, option)[option] is True
    for value in OPTIONS[command][option]:
        read = parse(command, option, value)[option]
        (read,) = read if isinstance(read, list | tuple) else [read]
        assert (str(read) if isinstance(read, Path) else read) == value


@pytest.mark.parametrize("command", DEFAULTS)
def test_defaults_stay(command):
    assert parse(command).items() >= DEFAULTS[command].items()


@pytest.mark.parametrize(
    "command", ["serve", "detect", "track", "export", "build", "bench", "eval"]
)
def test_an_option_that_is_left_out_does_not_hide_its_variable(command):
    variables = OPTIONS["serve"].keys() & OPTIONS[command].keys()
    if command == "build":  # which is for TensorRT unless it is told otherwise
        variables.remove("--backend")
    read = parse(command)
    assert {option: read[option] for option in variables if read[option] not in (None, ())} == {}


def test_bench_brings_its_own_image():
    assert Path(parse("bench")["--image"]).is_file()


@pytest.mark.parametrize(
    "line",
    [
        "serve --model",
        "serve --camera",
        "serve --cors-origin",
        "eval --model",
        "track --line",
        "track --zone",
    ],
)
def test_an_option_may_be_repeated(line):
    command, option = line.split()
    assert list(parse(command, option, "b", option, "a")[option]) == ["b", "a"]


def test_detect_takes_many_images():
    assert list(map(str, parse("detect", "folder")["images"])) == ["a.jpg", "folder"]


@pytest.mark.parametrize("name", ["yoloserve", "yoloserve-haproxy"])
def test_a_console_script_is_installed_and_leads_to_a_function(name):
    scripts = distribution("yoloserve").entry_points.select(group="console_scripts")
    assert callable(scripts[name].load())
    assert Path(sysconfig.get_path("scripts"), name).is_file()


@pytest.mark.parametrize(
    "program",
    [
        [Path(sysconfig.get_path("scripts"), "yoloserve")],
        [sys.executable, "-m", "yoloserve.service.cli"],
    ],
    ids=["script", "module"],
)
def test_the_program_starts(program):
    done = subprocess.run([*program, "--help"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert [command for command in OPTIONS if command not in done.stdout] == []


def test_the_program_gives_its_version():
    done = CliRunner().invoke(app, ["--version"])
    assert (done.exit_code, done.stdout) == (0, f"yoloserve {distribution('yoloserve').version}\n")
