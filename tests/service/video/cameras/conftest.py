from contextlib import ExitStack

import pytest

from .support import pipeline_of, rtsp_server, watching, write_wide_model


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with pipeline_of(write_wide_model(tmp_path_factory.mktemp("wide"))) as opened:
        yield opened


@pytest.fixture(scope="module")
def host():
    with rtsp_server() as address:
        yield address


@pytest.fixture
def watch(pipeline):
    """Starts a camera, which runs until the test ends."""

    def start(url, find_pipeline=lambda name: pipeline, **options):
        return stack.enter_context(watching(url, find_pipeline, **options))

    with ExitStack() as stack:
        yield start
