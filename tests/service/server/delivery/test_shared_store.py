"""Two hubs in this process share a real PostgreSQL, as two clusters do in a chart's update."""

import time
from contextlib import closing

import pytest

from tests.support.postgresql import PostgreSQL
from tests.support.server import wait_until
from tests.support.site import Site
from yoloserve.service.store.records import NewEvent

from .support import Mosquitto, configure, names_of, series, store_events, webhook_receiver

pytestmark = pytest.mark.slow


def test_only_the_newer_cluster_sends_and_it_goes_on_where_the_older_was(site, tmp_path):
    with (
        PostgreSQL() as postgresql,
        Mosquitto(tmp_path) as mosquitto,
        mosquitto.subscriber() as client,
        webhook_receiver(lambda event: 500 if event["name"] == "b" else 200) as receiver,
        closing(Site(tmp_path)) as newer,
    ):

        def have_come(names):
            return len(receiver.taken) == len(client.json("yoloserve/door/alerts")) == len(names)

        options = {"store": postgresql.new_database(), "mqtt": mosquitto.url}
        configure(site, webhook=[receiver.url], **options)
        store_events(site, "a", "b")
        wait_until(lambda: len(receiver.posts) > 2 and series(site, "mqtt")["sent"] == 2)
        configure(newer, webhook=[receiver.url], **options)
        wait_until(lambda: len(newer.hub.history.writer.leases.held) == 2)
        wait_until(lambda: series(site, "webhook-1")["waiting"] == 0)
        receiver.answer = lambda event: 200
        store_events(site, "c")
        wait_until(lambda: have_come("abc"))
        assert series(site, "mqtt")["sent"] == 2
        site.ask("stop")

        postgresql.crash()
        wait_until(lambda: newer.hub.history.state.error)
        newer.hub.history.append(NewEvent("door", time.time(), "alert", {"name": "d"}))
        postgresql.start()
        wait_until(lambda: have_come("abcd"))
        assert sorted(names_of(receiver.taken)) == list("abcd")
        assert names_of(client.json("yoloserve/door/alerts")) == list("abcd")
        assert client.latest["yoloserve/status"] == b"online"
