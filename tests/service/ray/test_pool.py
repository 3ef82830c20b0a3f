"""The commands with `--ray-address`, on two real nodes. Each has a simulated GPU."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from ray.exceptions import ActorDiedError

from tests.service.cli.support import invoke
from tests.service.pool.support import files_in, write_folder
from tests.service.video.clips import sliding, write_clip
from tests.support import simulated_gpu
from tests.support.server import kill, titled, wait_until
from yoloserve.engines.errors import EngineError
from yoloserve.service.pool.helper import Results
from yoloserve.service.ray.local import reserve_ports

pytestmark = pytest.mark.slow

NODES = """
import json, os, sys
from yoloserve.service.ray.local import private_environment
with private_environment(frugal=True) as folder:
    os.environ["RAY_TMPDIR"] = str(folder)
    from ray.cluster_utils import Cluster
    cluster = Cluster()
    node = {"num_cpus": 1, "num_gpus": 1, "object_store_memory": 80 << 20}
    node |= {"node_ip_address": "127.0.0.1"}
    cluster.add_node(**node, include_dashboard=False, no_monitor=True)
    second = cluster.add_node(**node)
    raylet = second.all_processes["raylet"][0].process.pid
    print(json.dumps([cluster.address, dict(os.environ), raylet]), flush=True)
    sys.stdin.read()
"""


@contextmanager
def two_nodes():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    env = os.environ | simulated_gpu.environment()
    with subprocess.Popen([sys.executable, "-c", NODES], env=env, **pipes) as process:
        address, environment, second = json.loads(process.stdout.readline())

        def start(*arguments, address=address, variables=None, **options):
            line = [sys.executable, "-m", "yoloserve.service.cli", *map(str, arguments)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            line += ["--json", "--ray-address", address]
            return subprocess.Popen(line, env=environment | (variables or {}), **pipes, **options)

        def actors(pid=process.pid):
            return titled("MapWorker", psutil.Process(pid).children(recursive=True))

        yield SimpleNamespace(start=start, actors=actors, second=second)


@pytest.fixture
def cluster(reuse):
    running = reuse(two_nodes)
    wait_until(lambda: not running.actors())
    return running


@pytest.fixture
def photos(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("photos"), every=50)


def errors_in(log):
    return [line for line in log.splitlines() if line.startswith("error: ")]


def test_a_block_that_breaks_off_gives_each_result_once():
    from yoloserve.service.ray.pool import each_once  # not at collection: it takes seconds

    def run(blocks):
        """In messages of another size each time. It is lost at a letter, or else at the "!"."""
        size, lost_at = next(runs, (1, "!"))
        for block in blocks:
            for start in range(0, len(block), size):
                if lost_at in (some := block[start : start + size]):
                    raise ActorDiedError
                yield Results(list(map(pickle.dumps, some)))
            yield Results([], is_last=True)

    runs, letters = iter([(2, "e"), (1, "b"), (3, "i")]), []
    with pytest.raises(EngineError, match="keeps failing"):
        for group in each_once(run, ["abcde", "fghij", "k!"]):
            letters += group
    assert "".join(letters) == "abcdefghij"


def test_eval_on_the_gpus_scores_as_one_machine_does(cluster, blobs, photos, monkeypatch):
    line = ["eval", "--model", blobs, "--images", photos, "--backend", "fused"]
    with cluster.start(*line) as command:
        wait_until(lambda: len(cluster.actors()) == 2 or command.poll() is not None, 120)
        assert len(cluster.actors(cluster.second)) == 1, command.stderr.read()
        stdout, log = command.communicate(timeout=180)
    simulated_gpu.simulate_gpu(monkeypatch)
    alone = invoke(*line, "--json")
    assert (command.returncode, stdout) == (1, alone.stdout), log[-2000:]
    assert errors_in(log) == errors_in(alone.log)
    assert (alone.json["objects"], log.count("the CPU decodes a JPEG")) == (20, 1)


def test_track_prints_and_saves_what_one_machine_does(cluster, blobs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("clips").mkdir()
    for name, frames in (("a.mp4", 6), ("b.mkv", 3), ("d.mp4", 5)):
        write_clip(f"clips/{name}", sliding(frames))
    Path("clips/c.mp4").write_text("no video")
    line = ["track", "--model", blobs, "--backend", "cpu", "clips"]
    with cluster.start(*line, "--save", "spread", "--save-mot", "spread") as command:
        stdout, log = command.communicate(timeout=180)
    alone = invoke(*line, "--json", "--save", "alone", "--save-mot", "alone")
    assert (command.returncode, stdout) == (1, alone.stdout), log[-2000:]
    saved = files_in(Path("spread"))
    assert (saved, len(saved), stdout.count("\n")) == (files_in(Path("alone")), 6, 15)


def test_a_cluster_that_cannot_be_joined_is_an_error(cluster, blobs, photos):
    closed, token = f"127.0.0.1:{reserve_ports(1)[0]}", {"RAY_AUTH_TOKEN": "another"}
    for mistake in ({"address": closed}, {"variables": token}):
        _, log = cluster.start("detect", "--model", blobs, photos, **mistake).communicate(
            timeout=90
        )
        assert "error: cannot join Ray at 127.0.0.1" in log and "Traceback" not in log, log


def test_a_node_without_the_files_is_an_error(cluster, blobs, photos):
    """Each process has its own /proc/self."""
    line = ["detect", "--model", blobs, "--backend", "cpu", "/proc/self/fd/0"]
    with (photos / "0000.jpg").open() as photo:
        command = cluster.start(*line, stdin=photo)
    _, log = command.communicate(timeout=180)
    (error,) = errors_in(log)
    assert (command.returncode, "there is no file /proc/self/fd/0" in error) == (1, True)
    assert "every node needs the inputs" in error


@pytest.mark.spoils
def test_detect_survives_a_lost_node(cluster, blobs, photos, tmp_path, monkeypatch):
    """Three files are pipes. While one actor waits at the first, with one more block in its
    queue, the other gets to one of the rest. Then the second node is lost, whichever it is reading.
    """
    monkeypatch.chdir(photos.parent)
    pipes = [photos / name for name in ("0333.jpg", "0537.jpg", "0741.jpg")]
    picture = (photos / "0000.jpg").read_bytes()
    for pipe in pipes:
        pipe.unlink(missing_ok=True)
        os.mkfifo(pipe)
    line = ["detect", "--model", blobs, "--backend", "cpu", photos.name]
    with (
        cluster.start(*line, "--save", tmp_path / "spread") as command,
        ThreadPoolExecutor(1) as thread,
        ExitStack() as stack,
    ):
        stack.callback(command.kill)  # after a failure it would wait at a pipe for ever
        output, writers = thread.submit(command.communicate, timeout=240), {}

        def are_two_read():
            for pipe in set(pipes) - writers.keys():
                with suppress(OSError):  # it has no reader yet
                    writers[pipe] = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
            return len(writers) == 2

        wait_until(are_two_read, 120)
        node = psutil.Process(cluster.second)
        kill([node, *node.children(recursive=True)])
        for pipe in pipes:
            pipe.unlink()
            pipe.write_bytes(picture)
        for writer in writers.values():
            with suppress(BrokenPipeError), open(writer, "wb") as file:
                file.write(picture)
        stdout, log = output.result()
    alone = invoke(*line, "--json", "--save", tmp_path / "alone")
    assert (command.returncode, stdout) == (1, alone.stdout), log[-2000:]
    assert errors_in(log) == errors_in(alone.log)
    assert "doing a lost part of the work again" in log
    assert "Traceback" not in log, log[log.find("Traceback") - 1000 :][:3000]
    assert files_in(tmp_path / "spread") == files_in(tmp_path / "alone") != {}
