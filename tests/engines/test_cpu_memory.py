"""Each test has a process of its own, as others' freed memory would hide what a model takes."""

import json
import subprocess
import sys
from pathlib import Path

CLOSING = """
import json, sys
import numpy as np, psutil
from yoloserve.engines.backends.onnxruntime import CpuRunner
from yoloserve.engines.loaders.sources import load_model

model, process = load_model(sys.argv[1]), psutil.Process()
def use(threads):
    with CpuRunner(model, threads) as runner:
        runner.run(np.zeros((1, *model.input_shape), np.float32))
        during = process.num_threads(), process.memory_info().rss >> 20
    return runner, during, (process.num_threads(), process.memory_info().rss >> 20)
_, _, before = use(1)  # loads the libraries
runner, during, after = use(4)
print(json.dumps([before, during, after]))
"""


def python(*arguments):
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_each_further_yolov4_tiny_takes_at_most_150_mib(tiny):
    # Each core adds some for its threads, so the limit is stated for two.
    program = "import os, runpy; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2]); "
    program += "runpy.run_module('tools.model_memory', run_name='__main__')"
    measured = python("-c", program, tiny, "--copies", "3", "--requests", "2", "--replica")
    assert 24 < measured["each_further_mib"] <= 150


def test_closing_a_runner_frees_its_threads_and_memory(tiny):
    (threads, memory), (threads_open, memory_open), (threads_closed, memory_closed) = python(
        "-c", CLOSING, tiny
    )
    assert (threads_open, threads_closed) == (threads + 3, threads)
    assert memory_open > memory + 80
    assert memory_closed < memory + 20
