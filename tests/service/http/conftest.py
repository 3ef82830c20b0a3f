from contextlib import ExitStack, closing

import pytest
from starlette.testclient import TestClient

from tests.support.models import write_blob_model
from tests.support.site import Site
from yoloserve.service.http.app import App


@pytest.fixture(scope="package")
def app(tmp_path_factory):
    """A replica's app in this process, with no Ray and no proxy."""
    folder = tmp_path_factory.mktemp("in-process")
    write_blob_model(folder)
    write_blob_model(folder, "fruit", ("2", "1", "plum, ripe"))
    with closing(Site(tmp_path_factory.mktemp("site"))) as site:
        yield App(site.replica(folder, max_images=3))


@pytest.fixture(scope="package")
def client(app):
    with TestClient(app) as opened:
        yield opened


@pytest.fixture
def app_with(blobs, tmp_path_factory):
    """Makes an app with settings of its own."""

    def make(**options):
        site = sites.enter_context(closing(Site(tmp_path_factory.mktemp("site"))))
        return App(site.replica(blobs, **options))

    with ExitStack() as sites:
        yield make
