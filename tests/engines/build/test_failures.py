"""What follows each kind of failure in a build. The children are real, and so is TensorRT-RTX."""

import os

import pytest

from yoloserve.engines.backends.tensorrt import probe
from yoloserve.engines.build import attempts
from yoloserve.engines.build.loading import prepare_engine
from yoloserve.engines.child import REFUSED, failure
from yoloserve.engines.errors import Crash, EngineError, Refusal, Shortage, TimedOut
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.options import Options
from yoloserve.plugins.errors import OutOfGpuMemory

pytestmark = pytest.mark.usefixtures("rtx")

# Python runs this as it starts, so it puts a fault into each child of one kind.
SITECUSTOMIZE = """
import io, json, os, resource, signal, sys, time
if sys.orig_argv[-1].endswith({child!r}):
    text = sys.stdin.read()
    sys.stdin, job = io.StringIO(text), json.loads(text or "null")
    {fault}
"""
TENSORRT_OUT_OF_MEMORY = "[TRT] [E] [defaultAllocator.cpp] Error Code 2: OutOfMemory (no further)"
NO_GPU_MEMORY = f"sys.stderr.write({TENSORRT_OUT_OF_MEMORY!r}); sys.stderr.flush(); os._exit(3)"


@pytest.fixture
def inject(tmp_path, monkeypatch):
    """Gives a function that plants a fault in the children, or with none takes it out again."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def plant(fault="pass", child="worker"):
        (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE.format(fault=fault, child=child))
        if child == "probe":
            probe.takes_plugins.cache_clear()

    yield plant
    if not probe.takes_plugins.cache_info().currsize or not probe.takes_plugins():
        probe.takes_plugins.cache_clear()


def prepare(blobs, max_batch=1, retry_after=0):
    """The manifest, and the reason for each kind of fallback that was reported."""
    model, fallbacks = load_model(blobs), Fallbacks("blobs")
    bundle = prepare_engine(model, Options(max_batch=max_batch), "8.9", fallbacks, retry_after)
    return bundle.manifest, {fallback.kind: fallback.reason for fallback in fallbacks.so_far()}


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", Shortage, "SIGKILL"),
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))", Shortage, "TMPDIR"),
        ("resource.setrlimit(resource.RLIMIT_AS, (40 << 20, 40 << 20))", Shortage, "out of memory"),
        (NO_GPU_MEMORY, OutOfGpuMemory, "even a batch of 1"),
    ],
    ids=["killed", "disk", "host memory", "GPU memory"],
)
def test_a_shortage_caches_no_slower_engine(blobs, cache, inject, fault, kind, message):
    inject(f"if job['plugins']: {fault}")  # so the next attempt would succeed
    with pytest.raises(kind, match=message):
        prepare(blobs)
    assert list(cache.rglob("*.engine")) == []


def test_a_timeout_caches_no_slower_engine(blobs, cache, inject, monkeypatch, caplog):
    inject("if job['plugins']: time.sleep(60)")
    monkeypatch.setattr(attempts, "BUILD_SECONDS", 0.5)
    with pytest.raises(TimedOut):
        prepare(blobs)
    assert "trying" not in caplog.text
    assert list(cache.rglob("*.engine")) == []


def test_a_lack_of_gpu_memory_takes_a_smaller_batch_until_it_has_passed(blobs, inject, caplog):
    inject(f"if job['batch'] > 1: {NO_GPU_MEMORY}")
    manifest, reported = prepare(blobs, max_batch=2)
    assert (manifest.batches, manifest.precision) == ((1,), "fp16")
    assert manifest.plugins == ("YoloLayer_TRT",)
    assert "is 1 and not 2" in reported["smaller_batch"]

    inject()
    assert prepare(blobs, max_batch=2, retry_after=3600) == (manifest, reported)  # as a replica
    assert caplog.text.count("building the engine") == 1
    manifest, reported = prepare(blobs, max_batch=2)  # as the next `serve`
    assert (manifest.batches, reported) == ((1, 2), {})


def test_a_child_that_lacked_memory_beside_another_runs_again_alone(blobs, inject, monkeypatch):
    monkeypatch.setattr(attempts, "available_cores", lambda: 2)
    once = "job['folder'] + '/failed'"
    inject(f"if job['batch'] > 1 and not os.path.exists({once}): os.mkdir({once}); {NO_GPU_MEMORY}")
    manifest, reported = prepare(blobs, max_batch=2)
    assert (manifest.batches, reported) == ((1, 2), {})


def test_a_crash_steps_down_until_it_has_passed(blobs, inject):
    inject("if job['plugins']: os.abort()")
    manifest, reported = prepare(blobs)
    assert manifest.plugins == ()
    assert "stepped down to FP16 without plugins" in reported["safer_engine"]
    with pytest.raises(EngineError, match="FP16 with plugins"):
        prepare_engine(load_model(blobs), Options(plugins="all", max_batch=1), "8.9", Fallbacks(""))

    inject()
    manifest, reported = prepare(blobs)
    assert (manifest.plugins, reported) == (("YoloLayer_TRT",), {})


@pytest.mark.parametrize(("child", "kind"), [("worker", "safer_engine"), ("probe", "no_plugins")])
def test_a_refusal_is_cached_and_reported_at_each_start(blobs, inject, caplog, child, kind):
    inject(f"if not job or job['plugins']: os._exit({REFUSED})", child)
    manifest, reported = prepare(blobs)
    assert (manifest.plugins, list(reported)) == ((), [kind])
    assert caplog.text.count(reported[kind]) == 1
    assert prepare(blobs) == (manifest, reported)
    assert caplog.text.count("building the engine") == 1


def test_a_probe_that_hangs_is_reported_and_tried_again(blobs, inject, monkeypatch):
    inject("time.sleep(60)", "probe")
    with monkeypatch.context() as patch:
        patch.setattr(probe, "PROBE_SECONDS", 0.5)
        manifest, reported = prepare(blobs)
    assert manifest.plugins == ()
    assert "had not finished" in reported["plugin_probe_failed"]

    inject()
    manifest, reported = prepare(blobs)
    assert (manifest.plugins, reported) == (("YoloLayer_TRT",), {})


@pytest.mark.parametrize(
    ("exit_code", "log", "kind"),
    [
        (REFUSED, "Error Code 1: Cuda Runtime (out of memory)", OutOfGpuMemory),
        (REFUSED, "Myelin (autotuning: CUDA error 2 allocating 9-byte buffer)", OutOfGpuMemory),
        (-6, "terminate called after throwing 'nvinfer1::OutOfMemory'", OutOfGpuMemory),
        (1, f"{OutOfGpuMemory.__name__}: the GPU is out of memory", OutOfGpuMemory),
        (-6, "terminate called after throwing an instance of 'std::bad_alloc'", Shortage),
        (-6, "LLVM ERROR: out of memory", Shortage),
        (REFUSED, "Failed to allocate host memory for creating an engine", Shortage),
        (1, "OSError: [Errno 28] No space left on device", Shortage),
        (REFUSED, "Myelin (CUDA error 209 loading a module)", Refusal),
        (1, "Traceback:\n    raise OutOfMemory\nKeyError: 1", Crash),
        (-11, "", Crash),
    ],
)
def test_a_childs_last_words_tell_the_kind(exit_code, log, kind):
    assert type(failure(exit_code, log)) is kind
