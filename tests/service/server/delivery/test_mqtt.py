"""A hub and a camera host in this process, and a real Mosquitto."""

import json
import re

import jinja2
import pytest

from tests.service.video.cameras.support import LINE, config_of, mjpeg_camera, write_wide_model
from tests.service.video.secure import certificate
from tests.support.models import blob_picture
from tests.support.server import wait_until
from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.server.delivery.home_assistant import discovery, states
from yoloserve.service.video.cameras.status import Status

from .support import PASSWORD, USER, Mosquitto, configure, names_of, series, store_events

LEFT, RIGHT = blob_picture((0, 2, 1)), blob_picture((0, 3, 1))
HALL = {"hall": [0, 0, 192, 0, 192, 128, 0, 128]}


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


def sensors(retained):
    """What each would show, by its device's name and its own."""

    def value(topic, template="{{ value }}"):
        text = retained.get(topic, b"").decode()
        parsed = json.loads(text) if text.startswith("{") else None
        return text and jinja2.Template(template).render(value=text, value_json=parsed)

    shown = {}
    for topic, payload in retained.items():
        if re.fullmatch(r"homeassistant/\w*sensor/[\w-]+/[\w-]+/config", topic, re.ASCII):
            config = json.loads(payload)
            is_up = all(value(*one.values()) == "online" for one in config["availability"])
            state = is_up and value(config["state_topic"], config["value_template"])
            shown[f"{config['device']['name']}: {config['name']}"] = state or "unavailable"
    return shown


def test_names_that_are_alike_or_hold_wildcards_and_quotes_each_get_their_sensor():
    names = ["a b", "a_b", "A b", "a/#+", "入口", "出口", "😀", "items", "x\"'\\ }}{{ 1 }}{%"]
    zones = dict.fromkeys(names, HALL["hall"])
    config = config_of("rtsp://127.0.0.1/", zones=zones)
    status = Status("live", counts={name: {"inside": n} for n, name in enumerate(names)})
    retained = states("a/b", config, status) | discovery("a/b", config) | {"a/b/status": b"online"}
    expected = {f"cam: {name} inside": str(number) for number, name in enumerate(names)}
    assert sensors(retained) == expected | {"cam: Connection": "ON"}
    configs = [*discovery("a/b", config).values(), *discovery("a_b", config).values()]
    assert len({json.loads(one)["unique_id"] for one in configs}) == 2 * (len(names) + 1)


@pytest.mark.slow
def test_sensors_follow_a_camera_and_go_with_their_line_or_camera(site, mosquitto, tmp_path):
    def is_gone(topic):
        return ("yard" in topic or "/event/" in topic) and not topic.endswith("/events")

    model = write_wide_model(tmp_path)
    with mjpeg_camera(LEFT) as source, mosquitto.subscriber() as client:
        gate = {"url": source.url, "lines": LINE, "zones": HALL, "alerts": {"a": {"line": "door"}}}
        cameras = {"gate": gate, "yard": source.url}
        site.replica(model, mqtt=mosquitto.url, cameras=cameras)
        shown = {"gate: Connection": "ON", "gate: hall inside": "1", "yard: Connection": "ON"}
        shown |= {"gate: door in": "0", "gate: door out": "0"}
        wait_until(lambda: sensors(client.latest) == shown)

        source.picture = RIGHT
        (alert,) = wait_until(lambda: client.json("yoloserve/gate/alerts"))
        assert (alert["name"], alert["picture"]) == ("a", f"/events/{alert['id']}/picture")
        kinds = [event["kind"] for event in client.json("yoloserve/gate/events")]
        assert kinds == ["up", "enter", "cross"]
        with mosquitto.subscriber() as late:
            wait_until(lambda: sensors(late.latest) == shown | {"gate: door out": "1"})
            assert late.json("yoloserve/gate/alerts") == []

        # A total that fell to 0 and came back would count twice there.
        del client.messages[:]
        site.restart_hub()
        wait_until(lambda: client.json("yoloserve/gate/counts"))
        assert client.json("yoloserve/gate/counts")[0]["door"] == {"in": 0, "out": 1}
        assert all(payload for _, payload, _ in client.messages)

        gate = {"url": "http://127.0.0.1:{}/".format(*reserve_ports(1)), "zones": HALL}
        site.replica(model, launch=2, mqtt=mosquitto.url, cameras={"gate": gate})
        shown = {"gate: Connection": "OFF", "gate: hall inside": "unavailable"}
        wait_until(lambda: sensors(client.latest) == shown)
        with mosquitto.subscriber() as late:
            wait_until(lambda: sensors(late.latest) == shown)
            wait_until(lambda: not any(map(is_gone, late.latest)))


def test_events_wait_for_a_broker_that_is_away_across_a_restart(site, mosquitto, caplog):
    url = f"mqtt://{USER}:{PASSWORD}@127.0.0.1:{mosquitto.locked_port}/shop"
    configure(site, mqtt=url)
    store_events(site, "sent")
    wait_until(lambda: series(site, "mqtt")["sent"] == 1)
    mosquitto.__exit__()
    wait_until(lambda: series(site, "mqtt")["up"] == 0)
    store_events(site, "stale", age=25 * 3600)
    store_events(site, *map(str, range(1200)))
    wait_until(lambda: series(site, "mqtt").items() >= {"up": 0, "waiting": 1201}.items())
    site.restart_hub()
    with mosquitto, mosquitto.subscriber() as client:
        configure(site, mqtt=url)
        wait_until(lambda: len(client.json("shop/door/alerts")) >= 1200)
        assert names_of(client.json("shop/door/alerts")) == list(map(str, range(1200)))
    assert series(site, "mqtt")["given_up"] == 1
    assert "s3cr" not in caplog.text


@pytest.mark.slow
def test_what_is_retained_comes_again_when_it_may_have_been_lost(site, mosquitto, tmp_path):
    site.replica(write_wide_model(tmp_path), mqtt=mosquitto.url)
    wait_until(lambda: series(site, "mqtt"))
    mosquitto.__exit__()
    with mosquitto, mosquitto.subscriber() as client:

        def statuses():
            return [text for topic, text, _ in client.messages if topic == "yoloserve/status"]

        wait_until(lambda: statuses() == [b"online"])
        client.publish("homeassistant/status", "online")
        wait_until(lambda: statuses() == [b"online"] * 2)
        client.publish("yoloserve/status", "offline", retain=True)  # an earlier server's will
        wait_until(lambda: statuses()[2:] == [b"offline", b"online"])
        site.ask("stop")
        wait_until(lambda: statuses()[4:] == [b"offline"])


def test_the_log_says_what_is_wrong_with_tls_a_login_or_a_topic(site, tmp_path, caplog):
    file = certificate(tmp_path, "broker", host=None)
    acl = "topic write yoloserve/status\ntopic write yoloserve/door/alerts"
    with Mosquitto(tmp_path, file, acl) as mosquitto, mosquitto.subscriber() as client:
        place, trusted = f"127.0.0.1:{mosquitto.locked_port}", {"mqtt_tls_verify": str(file)}
        attempts = {
            "Does it need mqtts://": {"mqtt": f"mqtt://{place}"},
            "set --mqtt-tls-verify to its file": {"mqtt": f"mqtts://{USER}:{PASSWORD}@{place}"},
            "Not authorized. Give a login": {"mqtt": f"mqtts://{USER}:wrong@{place}", **trusted},
        }
        for launch, (message, options) in enumerate(attempts.items(), 1):
            configure(site, launch, **options)
            wait_until(lambda message=message: message in caplog.text, 30)
        store_events(site, *["entrance"] * 30, kind="cross")
        store_events(site, "crowd")
        configure(site, 4, mqtt=f"mqtts://{USER}:{PASSWORD}@{place}", **trusted)
        wait_until(lambda: names_of(client.json("yoloserve/door/alerts")) == ["crowd"], 30)
    assert caplog.text.count("refuses messages to yoloserve/door/events: Not authorized") == 1
    assert series(site, "mqtt")["given_up"] == 31
