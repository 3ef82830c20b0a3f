"""A hub in this process, its store, and real web servers."""

import base64
import hmac

from tests.service.video.secure import certificate
from tests.support.server import wait_until
from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.server.delivery import webhook
from yoloserve.service.store.records import Cursor
from yoloserve.service.store.store import Store

from .support import configure, names_of, series, store_events, webhook_receiver


def test_each_new_alert_is_posted_signed_and_with_the_login(site):
    configure(site)
    store_events(site, "before")
    with webhook_receiver() as receiver:
        url = receiver.url.replace("://", "://me:p@ss@") + "?to=a,b"
        configure(site, 2, webhook=[url], webhook_secret="open sesame")
        store_events(site, "entrance", kind="cross")
        store_events(site, "crowd")
        (post,) = wait_until(lambda: receiver.posts)
    assert (post.event["kind"], post.event["name"], post.path) == ("alert", "crowd", "/hook?to=a,b")
    assert post.headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    signed = "{webhook-id}.{webhook-timestamp}.".format_map(post.headers).encode() + post.body
    signature = base64.b64encode(hmac.digest(b"open sesame", signed, "sha256")).decode()
    assert post.headers["webhook-signature"] == f"v1,{signature}"


def test_alerts_wait_in_order_for_a_receiver_that_is_away_across_a_restart(site, caplog):
    port = int(reserve_ports(1)[0])
    options = {"webhook": [f"http://me:hunter2@127.0.0.1:{port}/hunter2"]}
    configure(site, **options)
    store_events(site, "a", "b", "c")
    wait_until(lambda: series(site, "webhook-1")["waiting"] == 3)
    wait_until(lambda: series(site, "webhook-1")["failed"] >= 2)
    assert series(site, "webhook-1").items() >= {"up": 0, "waiting": 3, "sent": 0}.items()
    site.restart_hub()
    configure(site, **options)
    store_events(site, "d")
    with webhook_receiver(port=port) as receiver:
        wait_until(lambda: series(site, "webhook-1")["sent"] == 4)
    assert names_of(receiver.taken) == list("abcd")
    assert "Connection refused" in caplog.text
    assert "hunter2" not in caplog.text


def test_an_alert_that_is_refused_holds_up_no_other_and_alone_is_sent_again(site):
    with webhook_receiver(lambda event: 500 if event["name"] == "odd" else 200) as receiver:
        (key,) = configure(site, webhook=[receiver.url])
        store_events(site, "odd", "plain")
        # What has been sent but is not yet saved as sent may come twice.
        wait_until(lambda: site.ask("read", Store.cursor, key) == Cursor(2, [1]))
        site.restart_hub()
        receiver.answer = lambda event: 200
        configure(site, webhook=[receiver.url])
        wait_until(lambda: len(receiver.taken) >= 2)
        store_events(site, "last")
        wait_until(lambda: len(receiver.taken) >= 3)
    assert names_of(receiver.taken) == ["plain", "odd", "last"]
    assert len({post.headers["webhook-id"] for post in receiver.posts}) == 3


def test_a_receiver_that_hangs_or_asks_for_a_pause_delays_no_other(site, monkeypatch):
    monkeypatch.setattr(webhook, "ANSWER_SECONDS", 600)
    with (
        webhook_receiver(lambda event: None) as hanging,
        webhook_receiver(lambda event: (429, {"Retry-After": "600"})) as busy,
        webhook_receiver() as sound,
    ):
        configure(site, webhook=[hanging.url, busy.url, sound.url])
        for name in "abc":
            store_events(site, name)
            wait_until(lambda name=name: name in names_of(sound.taken))
        wait_until(lambda: hanging.posts and busy.posts)
        assert len(hanging.posts) == len(busy.posts) == 1


def test_an_alert_is_given_up_after_a_day(site, caplog):
    with webhook_receiver() as receiver:
        configure(site, webhook=[receiver.url])
        store_events(site, "stale", age=24.1 * 3600)
        store_events(site, "late", age=23.9 * 3600)
        wait_until(lambda: receiver.taken)
    assert names_of(receiver.taken) == ["late"]
    assert series(site, "webhook-1")["given_up"] == 1
    assert "over 24 hours old" in caplog.text


def test_a_redirect_is_not_followed_and_is_no_delivery(site, caplog):
    with (
        webhook_receiver() as other,
        webhook_receiver(lambda event: (307, {"Location": other.url})) as receiver,
    ):
        configure(site, webhook=[receiver.url])
        store_events(site, "a")
        wait_until(lambda: len(receiver.posts) >= 2)
    assert other.posts == []
    assert "it answers 307, a redirect" in caplog.text


def test_a_self_signed_certificate_must_be_trusted_first(site, tmp_path, caplog):
    file = certificate(tmp_path, "receiver")
    with webhook_receiver(certificate=file) as receiver:
        configure(site, webhook=[receiver.url])
        store_events(site, "a")
        wait_until(lambda: "set --webhook-tls-verify to its file" in caplog.text)
        assert receiver.posts == []
        configure(site, 2, webhook=[receiver.url], webhook_tls_verify=str(file))
        wait_until(lambda: names_of(receiver.taken) == ["a"])


def test_alerts_go_on_when_the_stores_file_is_removed(site, tmp_path):
    with webhook_receiver() as receiver:
        configure(site, webhook=[receiver.url], store=str(tmp_path / "data/store.db"))
        store_events(site, "a", "b", "c")
        wait_until(lambda: len(receiver.taken) == 3)
        (tmp_path / "data").rename(tmp_path / "removed")  # all at once, as the hub makes new ones
        wait_until(lambda: site.hub.history.last_id == 0)
        store_events(site, "d")
        wait_until(lambda: names_of(receiver.taken) == list("abcd"))
