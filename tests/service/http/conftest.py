import pytest
from starlette.testclient import TestClient

from tests.support.models import write_blob_model
from yoloserve.service.http.app import App
from yoloserve.service.server.metrics import Metrics
from yoloserve.service.server.replica import Replica
from yoloserve.service.settings import Settings


async def scrape():
    return b""


@pytest.fixture(scope="package")
def app(tmp_path_factory):
    """A replica's app in this process, with no Ray and no proxy."""
    folder = tmp_path_factory.mktemp("in-process")
    write_blob_model(folder)
    write_blob_model(folder, "fruit", ("2", "1", "plum, ripe"))
    settings = Settings(model=[str(folder)], backend="cpu", max_images=3)
    replica = Replica(settings, Metrics(), None, scrape)
    yield App(replica)
    for pipeline in replica.models.pipelines.values():
        pipeline.close()


@pytest.fixture(scope="package")
def client(app):
    with TestClient(app) as opened:
        yield opened


@pytest.fixture
def app_with(blobs):
    """Makes an app with settings of its own."""
    replicas = []

    def make(**options):
        settings = Settings.given(model=[str(blobs)], backend="cpu", **options)
        replicas.append(Replica(settings, Metrics(), None, scrape))
        return App(replicas[-1])

    yield make
    for replica in replicas:
        replica.models.pipeline(None).close()
