import pytest

from tests.support.proxy import proxy_before, running_replica


@pytest.fixture
def replica():
    with running_replica() as server:
        yield server


@pytest.fixture
def proxy(replica):
    with proxy_before(replica.server_port) as client:
        yield client
