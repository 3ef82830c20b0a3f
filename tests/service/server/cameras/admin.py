"""A server in this process, whose cameras are changed through its routes."""

from contextlib import closing, contextmanager

from starlette.testclient import TestClient

from tests.support.server import wait_until
from tests.support.site import Site
from yoloserve.service.http.app import App
from yoloserve.service.settings import Settings
from yoloserve.service.video.cameras.config import with_cameras_read

ADMIN, VIEWER = "the admin's", "a viewer's"


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


class Admin:
    def __init__(self, client, site=None, replica=None):
        self.client, self.site, self.replica = client, site, replica

    def cameras(self):
        return {one["name"]: one for one in self.client.get("/cameras").json()["cameras"]}

    def put(self, name, body, status=200):
        reply = self.client.put(f"/cameras/{name}", json=body)
        assert reply.status_code == status, reply.text
        return reply.json()

    def wait_for(self, name, **values):
        def is_so():
            return values.items() <= self.cameras().get(name, {}).items()

        wait_until(is_so, 60)


@contextmanager
def serving(folder, model, **options):
    """Its store is in `folder`, so a second one there is a restart."""
    options = {"admin_key": ADMIN, "api_key": VIEWER} | options
    read = with_cameras_read(Settings.given(**options))
    options |= read.model_dump(include={"cameras", "cameras_file"})
    with closing(Site(folder)) as site:
        replica = site.replica(model, **options)
        yield Admin(TestClient(App(replica), headers=bearer(ADMIN)), site, replica)
