"""Replicas that share a hub, in one process. tests/test_training.py has them on Ray."""

from tests.support.models import blob_picture
from tests.support.server import wait_until
from yoloserve.service.query import Query
from yoloserve.service.server.rollout.last_good import LastGood
from yoloserve.service.settings import Settings

RED = blob_picture((0, 1, 1))


class Cluster:
    def __init__(self, site):
        self.site, self.launch = site, 1

    def start(self, source, **options):
        return self.site.replica(source, launch=self.launch, **options).models

    def restart(self, source, **options):
        """As a new server, once the old one has saved what it serves."""
        saved = LastGood(Settings.given(model=[str(source)], **options)).versions
        (member,) = self.site.named("replica")
        served = [(one["name"], one["sha256"]) for one in member.models.describe()]
        wait_until(lambda: [(name, one.sha256) for name, one in saved().items()] == served, 60)
        self.site.end(member)
        self.launch += 1
        return self.start(source, **options)

    def wait_for(self, condition):
        wait_until(lambda: all(condition(one.models) for one in self.site.named("replica")), 60)

    def has_series(self, line):
        return line in self.site.ask("scrape", False).decode()


def retrained(weights):
    """The same size, but it takes red for green and green for red."""
    data = weights.read_bytes()
    return data[:-36] + data[-24:-12] + data[-36:-24] + data[-12:]


def label(models, name=None):
    pipeline = models.pipeline(name)
    result = pipeline.submit(RED, Query()).result().to_result(pipeline.model.labels)
    return result.detections[0].label
