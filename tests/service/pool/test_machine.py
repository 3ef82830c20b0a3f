"""Real helpers and a real executor, on the simulated GPU."""

import os
import signal
import subprocess
import sys
from contextlib import closing, suppress
from functools import partial
from itertools import chain

import psutil
import pytest

from tests.service.cli.support import invoke
from tests.support import simulated_gpu
from tests.support.models import write_blob_model
from tests.support.server import titled, wait_until
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.plugins import cuda
from yoloserve.service.cli import common, pools
from yoloserve.service.errors import BadOption
from yoloserve.service.pool import machine
from yoloserve.service.pool.child import ChildEnded
from yoloserve.service.settings import Settings

from . import support
from .support import call_each, files_in, write_folder

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def simulated(monkeypatch, request):
    simulated_gpu.simulate_gpu(monkeypatch)
    monkeypatch.setattr(machine, "available_cores", lambda: 4)  # which gives two helpers
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath), prepend=os.pathsep)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("photos"))


def opened(model):
    settings = Settings(model=[str(model)])
    pool = machine.MachinePool(choose_backend("fused"), common.pipeline_of, True, support.__name__)
    pool.load(settings, common.model_of(settings))
    return closing(pool)


def results_of(pool, calls):
    return chain.from_iterable(pool.map(call_each, calls, chunk=1))


def test_helpers_print_log_and_save_what_one_process_does(blobs, photos, tmp_path, monkeypatch):
    def run(out):
        saves = ["--save", out / "drawn", "--save-crops", out / "crops", "--save-labels", out]
        saves += ["--save-coco", out / "a.json", "--save-coco-dataset", out / "b.json"]
        done = invoke("detect", "--model", blobs, "--backend", "fused", photos, "--json", *saves)
        lines = done.log.splitlines()
        errors = [line for line in lines if line.startswith("error")]
        return done.status, done.stdout, errors, sorted(lines), files_in(out)

    before = os.times().children_user
    helped = run(tmp_path / "helped")
    assert os.times().children_user > before
    monkeypatch.setattr(pools, "MANY_PICTURES", 10_000)
    assert helped == run(tmp_path / "alone")
    status, stdout, errors, lines, saved = helped
    assert (status, stdout.count('"label"'), len(errors), len(saved)) == (1, 10, 990, 33)
    assert sum("the CPU decodes a JPEG" in line for line in lines) == 1


def test_helpers_score_as_one_process_does(blobs, photos, tmp_path, monkeypatch):
    other = write_blob_model(tmp_path, "other")
    line = ["eval", "--model", blobs, "--model", other, "--images", photos, "--backend", "fused"]
    helped = invoke(*line, "--json")
    monkeypatch.setattr(pools, "MANY_PICTURES", 10_000)
    assert helped == invoke(*line, "--json")
    scores = helped.json["models"][1]
    assert (scores["objects"], scores["unreadable"], scores["recall"]) == (10, 990, 0.3)


def test_few_pictures_start_no_process(blobs, photos, monkeypatch):
    monkeypatch.setattr(machine, "Child", lambda *_: pytest.fail("it has started one"))
    assert invoke("detect", "--model", blobs, "--backend", "fused", photos / "0000.jpg").status == 0


def test_results_wait_within_a_bound_and_an_error_keeps_its_place(blobs, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "HELD_BYTES", 4 << 20)
    tally = tmp_path / "tally"
    calls = [partial(support.once_still, tally), partial(support.megabytes, 30, tally)]
    calls += [partial(support.give, "ab"), partial(support.fail, BadOption("no"))]
    with opened(blobs) as pool:
        results = results_of(pool, [*calls, partial(support.give, "c")])
        assert next(results) <= 6
        assert [len(next(results)) for _ in range(30)] == [1 << 20] * 30
        assert (next(results), next(results)) == ("a", "b")
        with pytest.raises(BadOption, match="no"):
            next(results)


def test_a_helper_that_is_killed_is_an_error(blobs):
    with opened(blobs) as pool, pytest.raises(ChildEnded, match="perhaps for lack of memory"):
        list(results_of(pool, [partial(support.die, signal.SIGKILL)]))


def gpu_of(process):
    with suppress(psutil.NoSuchProcess):  # it ended after it was listed
        return process.environ().get("CUDA_VISIBLE_DEVICES")
    return None


@pytest.mark.parametrize("is_killed", [False, True])
def test_every_gpu_takes_part_but_one_that_cannot_start(
    blobs, monkeypatch, caplog, tmp_path, is_killed
):
    gpus = [simulated_gpu.SimulatedGpu(index, "simulated", (9, 0), 8 << 30) for index in range(3)]
    monkeypatch.setattr(cuda, "gpus", lambda: gpus)
    monkeypatch.setenv("PYTHONPATH", simulated_gpu.environment()["PYTHONPATH"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"4,{simulated_gpu.MISSING},7")
    monkeypatch.setattr(machine, "available_cores", lambda: 10)  # two helpers for each
    with opened(blobs) as pool:
        # Two long tasks, as two videos are, though the first GPU alone has helpers for both.
        calls = [partial(support.meet, tmp_path), partial(support.meet, tmp_path)]
        assert list(results_of(pool, calls)) == [[2], [2]]
        wait_until(lambda: list(results_of(pool, calls[:1])) and "is not used" in caplog.text)
        (worker,) = [one for one in psutil.Process().children() if gpu_of(one) == "7"]
        # It has read a picture from a helper's memory.
        assert any(one.rss for one in worker.memory_maps() if "memfd:yoloserve" in one.path)
        if is_killed:  # the command still listens to it, for its warnings and for its end
            worker.kill()
            wait_until(lambda: worker.status() == "zombie" and worker.num_threads() == 1)
            with pytest.raises(ChildEnded, match="was killed"):
                list(results_of(pool, calls[:1]))
    assert not worker.is_running()
    assert f"GPU {simulated_gpu.MISSING} is not used: it cannot run blobs" in caplog.text


@pytest.mark.parametrize("sent, status", [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_signal_ends_the_command_and_its_helpers(blobs, tmp_path, sent, status):
    folder = write_folder(tmp_path, every=1)
    line = [sys.executable, "-m", "yoloserve.service.cli", "detect", "--model", blobs, folder]
    with subprocess.Popen(
        line,
        env=os.environ | simulated_gpu.environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # `&` has it ignored
    ) as command:
        assert [command.stdout.readline() for _ in range(2)][1].startswith(b"0000.jpg")
        helpers = titled("pool.child", psutil.Process(command.pid).children())
        os.killpg(command.pid, sent)
        _, log = command.communicate(timeout=60)
    assert (command.returncode, bool(helpers)) == (status, True)
    assert b"Traceback" not in log, log.decode()
    wait_until(lambda: not titled("pool.child", helpers))
