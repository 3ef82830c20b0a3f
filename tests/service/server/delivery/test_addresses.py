import re

import pytest

from tests.service.video.secure import certificate
from yoloserve.service.errors import BadOption
from yoloserve.service.server.delivery.addresses import (
    broker,
    signing_key,
    webhooks,
    with_receivers_read,
)
from yoloserve.service.settings import Settings


def test_a_variable_lists_webhooks_as_a_secrets_file_has_them(monkeypatch):
    text = "\ufeff# Chat\r\nHTTP://127.0.0.1/a?to=x,y \r\n\r\n"
    text += "http://[::1]:81, https://127.0.0.1/é b\r\n"
    monkeypatch.setenv("YOLOSERVE_WEBHOOK", text)
    assert [(str(one), one.path) for one in webhooks(Settings.given())] == [
        ("http://127.0.0.1:80", "/a?to=x,y"),
        ("http://[::1]:81", "/"),
        ("https://127.0.0.1:443", "/%C3%A9%20b"),
    ]


@pytest.mark.parametrize("typed", ["s3cr@t#50%z", "s3cr%40t%2350%25z"])
def test_a_password_works_as_typed_and_shows_nowhere(typed):
    settings = Settings.given(mqtt=f"mqtts://me:{typed}@127.0.0.1/shops/north/\r\n")
    address = broker(settings)
    assert (address.user, address.password) == ("me", "s3cr@t#50%z")
    assert (address.port, address.path) == (8883, "shops/north")
    assert "s3cr" not in f"{address} {address!r} {settings!r}"
    assert address.key == broker(Settings.given(mqtt="mqtt://127.0.0.1/shops/north")).key


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"webhook": ["me:hunter2@127.0.0.1/a"]}, "--webhook number 1 must be one address"),
        ({"webhook": ["http://127.0.0.1", ""]}, "--webhook number 2 must be one address"),
        ({"webhook": ["http://127.0.0.1:hunter2"]}, "starts with http:// or https://"),
        ({"webhook": ["http://127.0.0.1/a\nhunter2"]}, "must be one address"),
        ({"webhook": ["http://127.0.0.1/hunter2"] * 2}, "number 2 repeats an earlier one"),
        ({"webhook": [f"http://127.0.0.1/{n}" for n in range(17)]}, "the limit is 16"),
        ({"webhook_secret": " "}, "--webhook-secret is blank"),
        ({"webhook_secret": "whsec_hunter2!"}, "no base64 follows"),
        ({"mqtt": "tcp://me:hunter2@127.0.0.1:1883"}, "starts with mqtt:// or mqtts://"),
        ({"mqtt": "mqtt://"}, "--mqtt must be one address"),
        ({"mqtt": "mqtt://127.0.0.1/shop/#"}, "the path of --mqtt starts each topic"),
        ({"mqtt": "mqtt://127.0.0.1/+/a"}, "the path of --mqtt starts each topic"),
        ({"mqtt": "mqtt://localhost:12/hunter2@127.0.0.1"}, "write / as %2F"),
        ({"mqtt_tls_verify": "absent.pem"}, "absent.pem cannot be read"),
    ],
)
def test_a_bad_setting_is_refused_without_being_repeated(options, message):
    with pytest.raises(BadOption, match=re.escape(message)) as refusal:
        with_receivers_read(Settings.given(**options))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("secret", ["\ufeffopen sesame\r\n", "whsec_b3BlbiBzZXNhbWU="])
def test_a_secret_is_text_or_base64(secret):
    assert signing_key(Settings.given(webhook_secret=secret)) == b"open sesame"


def test_the_hub_needs_no_certificates_file(tmp_path):
    file = certificate(tmp_path, "broker")
    settings = Settings.given(mqtt="mqtts://127.0.0.1", mqtt_tls_verify=str(file))
    settings, text = with_receivers_read(settings), file.read_text()
    file.unlink()
    assert broker(Settings.given(**settings.for_replicas())).trust.pem == text
