import json
import os
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.models import write_blob_model
from tests.support.server import Server
from tests.support.site import Site
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.backends.tensorrt.probe import takes_plugins
from yoloserve.engines.errors import EngineError
from yoloserve.plugins.errors import PluginError
from yoloserve.plugins.trt import is_rtx, tensorrt
from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.server import models
from yoloserve.service.server.hub import controller, hub, supervisor
from yoloserve.service.server.rollout import watcher

# Some tests import ONNX Runtime themselves, and it reads this only at its first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
settings.load_profile("seeded")

ODD_LABELS = ("<img src=x onerror=alert(1)>", "caf\u00e9 & <b>cr\u00e8me</b>", "sofa")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_collection_modifyitems(config, items):
    """The files that use a shared server go last: it runs from its first use to the end, and an
    idle Ray takes up to a seventh of a core. In both parts the slow tests go first, or one worker
    is left with them while the other has finished."""
    served = {item.path for item in items if {"server", "keyed_server"} & set(item.fixturenames)}
    items.sort(key=lambda item: (item.path in served, not item.get_closest_marker("slow")))
    if not config.getoption("slow"):
        for item in items:
            if item.get_closest_marker("slow"):
                item.add_marker(pytest.mark.skip(reason="slow: run it with --slow"))


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """A cache and stores of the tests' own, and downloads that go to a closed port on loopback."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [n for n in os.environ if n.startswith("YOLOSERVE_") and "TEST" not in n]:
            patch.delenv(name)
        patch.setenv("YOLOSERVE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("YOLOSERVE_MIRROR", f"http://127.0.0.1:{reserve_ports(1)[0]}")
        yield


@pytest.fixture(scope="module")
def kept():
    with ExitStack() as stack:
        yield stack, {}


@pytest.fixture
def reuse(request, kept):
    """`reuse(start, ...)` enters the context `start(...)` once for all the tests of a file. After
    a test marked `spoils`, such as one that stops the server, the next test gets a new one."""
    stack, running = kept

    def enter(start, *arguments, **options):
        if start not in running:
            running[start] = stack.enter_context(start(*arguments, **options))
        return running[start]

    yield enter
    if request.node.get_closest_marker("spoils"):
        running.clear()
        stack.close()


@pytest.fixture(scope="session")
def shared():
    if not (folder := os.environ.get("YOLOSERVE_TEST_DATA")):
        pytest.skip("YOLOSERVE_TEST_DATA does not name a folder of reference data")
    return Path(folder).absolute()


@pytest.fixture(scope="session")
def tiny(shared):
    return shared / "data/models/yolov4-tiny.cfg"


@pytest.fixture(scope="session")
def tiny_answers(shared):
    return json.loads((shared / "expected/yolov4-tiny.json").read_text())


@pytest.fixture(scope="session")
def trt():
    try:
        return tensorrt()
    except PluginError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def gpu():
    backend = choose_backend("auto")
    if not backend.gpus:
        pytest.skip(f"no GPU: {backend.reason}")
    backend.gpus[0].activate()
    return backend.gpus[0]


@pytest.fixture
def fused_gpu(gpu):
    try:
        choose_backend("fused")
    except EngineError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def blobs(tmp_path_factory):
    return write_blob_model(tmp_path_factory.mktemp("blobs"))


@pytest.fixture
def site(tmp_path_factory, monkeypatch):
    """A hub in this process, with quick clocks. Its members' patience is as long as ever."""
    monkeypatch.setattr(controller, "ROUND_SECONDS", 0.05)
    for rounds in ("SILENT_ROUNDS", "START_ROUNDS", "IDLE_ROUNDS"):
        monkeypatch.setattr(supervisor, rounds, 20 * getattr(supervisor, rounds))
    for rounds in ("SILENT_ROUNDS", "SETTLE_ROUNDS", "CHANGE_ROUNDS"):  # that a call may wait
        monkeypatch.setattr(hub, rounds, 20 * getattr(hub, rounds))
    monkeypatch.setattr(watcher, "REST_SECONDS", 0.1)
    monkeypatch.setattr(models, "GRACE_SECONDS", 0)
    with closing(Site(tmp_path_factory.mktemp("site"))) as running:
        yield running


@pytest.fixture(scope="session")
def server(isolated, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_blob_model(folder)
    write_blob_model(folder, "odd", ODD_LABELS)
    with Server("--model", folder) as running:
        yield running


@pytest.fixture(scope="session")
def keyed_server(isolated, blobs):
    """With a key, JSON logs, low limits and CORS."""
    limits = "--max-request-mib 2 --max-images 3 --max-megapixels 4 --deepstack-max-detections 20"
    limits += " --max-queue 64 --cors-origin http://page.test"
    with Server("--model", blobs, "--json-logs", *limits.split(), key="s3cret key") as running:
        yield running


@pytest.fixture(scope="session")
def rtx(trt):
    if not (is_rtx() and takes_plugins()):
        pytest.skip("needs TensorRT-RTX 1.7, which builds plugins with no GPU")
