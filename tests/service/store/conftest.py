from contextlib import ExitStack

import pytest

from tests.support.postgresql import PostgreSQL
from yoloserve.service.store import database, writer
from yoloserve.service.store.address import store_url
from yoloserve.service.store.store import Store


@pytest.fixture(autouse=True)
def quick_writer(monkeypatch):
    monkeypatch.setattr(writer, "ROUND_SECONDS", 0.03)
    monkeypatch.setattr(writer, "GATHER_SECONDS", 0.002)
    monkeypatch.setattr(database, "WAIT_SECONDS", 0.2)


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def address(request, tmp_path):
    """For --store."""
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("postgresql").new_database()


@pytest.fixture
def start_writer(address):
    """Each call is a hub's start."""

    def start(server="shop", keep_days=36500, cameras=("door", "yard"), spool=None):
        store = Store(store_url(address, 0))
        started = writer.Writer(store, server, keep_days, lambda: None, spool)
        started.want(cameras)
        stack.callback(started.close, 30)
        return started

    with ExitStack() as stack:
        yield start
