"""The CPU's reference, which a build's child process reads while the parent may still be at it."""

import subprocess
import sys
from dataclasses import replace
from threading import Event

import pytest

from yoloserve.engines.build.comparison import Reference, saving_reference
from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.sources import load_model

READER = """
import sys
from yoloserve.engines.build.comparison import Reference
print("asking", flush=True)
print(float(Reference.load(sys.argv[1]).outputs[-1].sum()))
"""


def test_another_process_waits_for_the_reference(blobs, tmp_path):
    model, path, asked = load_model(blobs), tmp_path / "reference.npz", Event()
    late = replace(model, network=lambda: asked.wait(60) and model.network())
    with (
        saving_reference(late, path),
        subprocess.Popen([sys.executable, "-c", READER, path], stdout=subprocess.PIPE) as reader,
    ):
        reader.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            reader.wait(0.5)
        asked.set()
        assert float(reader.stdout.read()) == Reference.of(model).outputs[-1].sum()


def test_its_failure_is_the_error_and_leaves_no_reader_waiting(blobs, tmp_path):
    def network():
        raise ModelError("the weights are cut short")

    model, path = replace(load_model(blobs), network=network), tmp_path / "reference.npz"
    with pytest.raises(ModelError, match="cut short"), saving_reference(model, path):
        Reference.load(path)
