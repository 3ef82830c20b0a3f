import pytest

from yoloserve.service.server.delivery import sender, senders
from yoloserve.service.store import writer


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(sender, "FIRST_PAUSE", 0.02)
    monkeypatch.setattr(senders, "STOP_SECONDS", 30)
    monkeypatch.setattr(writer, "ROUND_SECONDS", 0.05)
