import threading

import pytest

from tests.support.models import write_blob_model
from yoloserve.service.server import models as models_module
from yoloserve.service.server.hub import supervisor
from yoloserve.service.server.rollout.transfer import downloaded

from .support import Cluster


@pytest.fixture
def cluster(site):
    return Cluster(site)


@pytest.fixture
def weights(tmp_path):
    return write_blob_model(tmp_path).with_suffix(".weights")


@pytest.fixture
def before_opening(monkeypatch):
    """Give it a function, which is called with the process's name whenever a model is loaded."""

    def install(hook):
        def hooked(version, hub, settings):
            hook(hub.member.name)
            return downloaded(version, hub, settings)

        monkeypatch.setattr(models_module, "downloaded", hooked)

    return install


@pytest.fixture
def dies_at_loading(site, monkeypatch, before_opening):
    """Give it a replica's name. Its thread stays where it died until the returned event is set."""

    def install(victim):
        def die(name):
            if name == victim:
                site.end(site.members[name])
                monkeypatch.setattr(supervisor, "SILENT_ROUNDS", 40)
                ended.wait(120)

        before_opening(die)
        return ended

    ended = threading.Event()
    return install
