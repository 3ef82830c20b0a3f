"""Receivers on loopback: a web server that notes what is posted, and a real Mosquitto."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.support import tool
from tests.support.loopback import http_server
from tests.support.server import wait_until
from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.server.delivery.addresses import broker, webhooks
from yoloserve.service.settings import Settings
from yoloserve.service.store.records import NewEvent

USER, PASSWORD = "shop", "s3cr@t#50%z"


@contextmanager
def webhook_receiver(answer=lambda event: 200, port=0, certificate=None):
    """`posts` has all that came, and `taken` the events that got a 200. Set `answer` to change it.

    An answer is a status, or a status and headers. With None, the caller gets none.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            event, came = json.loads(body), time.time()
            reply = server.answer(event)
            post = {"path": self.path, "headers": self.headers, "body": body, "time": came}
            server.posts.append(SimpleNamespace(event=event, **post))
            if reply is None:
                stopping.wait()
                return
            status, headers = reply if isinstance(reply, tuple) else (reply, {})
            server.taken += [event] * (status == 200)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": 0}.items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *_):
            pass

    stopping = threading.Event()
    with http_server(Handler, port, certificate, posts=[], taken=[], answer=answer) as server:
        server.url = f"{server.scheme}://{server.host}/hook"
        try:
            yield server
        finally:
            stopping.set()


class Mosquitto:
    """`url` is open to all. `locked_port` needs USER's login, and has TLS with a `certificate`.

    It forgets what is retained when it stops. `acl` is for USER.
    """

    def __init__(self, folder, certificate=None, acl="topic readwrite #"):
        self.port, self.locked_port = map(int, reserve_ports(2))
        self.url, self._config = f"mqtt://127.0.0.1:{self.port}", folder / "mosquitto.conf"
        passwd = Path(tool("mosquitto_passwd"))
        self._program = shutil.which("mosquitto") or passwd.parents[1] / "sbin/mosquitto"
        subprocess.run([passwd, "-c", "-b", folder / "logins", USER, PASSWORD], check=True)
        (folder / "acl").write_text(f"user {USER}\n{acl}\n")
        lines = ["per_listener_settings true", "log_type error", "set_tcp_nodelay true"]
        lines += ["max_queued_messages 0"]  # no limit, with which it hangs up at any refusal
        lines += ["max_inflight_messages 10"]  # fewer than paho sends
        lines += ["user root"] * (os.getuid() == 0)
        lines += [f"listener {self.port} 127.0.0.1", "allow_anonymous true"]
        lines += [f"listener {self.locked_port} 127.0.0.1"]
        lines += [f"password_file {folder}/logins", f"acl_file {folder}/acl"]
        if certificate:
            lines += [f"certfile {certificate}", f"keyfile {certificate.with_suffix('.key')}"]
        self._config.write_text("\n".join(lines) + "\n")
        self.process = None

    def __enter__(self):
        self.process = subprocess.Popen([self._program, "-c", self._config])
        wait_until(self._listens, 30)
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _listens(self):
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.locked_port)):
            return True
        return False

    @contextmanager
    def subscriber(self):
        """Its `latest` has each topic's payload, and its `messages` all that came, with times."""

        def on_message(client, data, message):
            client.messages.append((message.topic, message.payload, time.time()))
            client.latest = {
                topic: payload
                for topic, payload in {**client.latest, message.topic: message.payload}.items()
                if payload
            }

        client, subscribed = Client(CallbackAPIVersion.VERSION2), threading.Event()
        client.messages, client.latest = [], {}
        client.json = lambda topic: [json.loads(p) for t, p, _ in client.messages if t == topic]
        client.on_message, client.on_subscribe = on_message, lambda *_: subscribed.set()
        client.connect("127.0.0.1", self.port)
        client.subscribe("#", 1)
        client.loop_start()
        try:
            assert subscribed.wait(30)
            yield client
        finally:
            client.disconnect()
            client.loop_stop()


def configure(site, launch=1, **options):
    """A hub with no model and no camera. Returns its senders' keys, once they have cursors."""
    settings = Settings.given(**{"store": str(site.folder / "store.db")} | options)
    site.ask("configure", launch, settings)
    site.hub.controller.cameras.are_all_known = True  # which it would only with a model
    keys = [one.key for one in [*webhooks(settings), broker(settings)] if one]
    wait_until(lambda: all(map(site.hub.history.writer.store.cursor, keys)))
    wait_until(lambda: not keys or site.hub.senders.families())
    return keys


def store_events(site, *names, kind="alert", age=0):
    """Returns once they are committed."""

    async def append():
        before = site.hub.history.last_id
        for name in names:
            details = {"name": name, "track_id": 1, "label": "red", "direction": "in"}
            site.hub.history.append(NewEvent("door", time.time() - age, kind, details))
        await site.hub.history.wait_for(lambda: site.hub.history.last_id >= before + len(names))

    site.run(append())


def names_of(events):
    return [event["name"] for event in events]


def series(site, receiver):
    """Its metrics: up, waiting, sent, failed and given_up."""
    families = text_string_to_metric_families(site.ask("scrape", False).decode())
    return {
        sample.labels.get("result") or sample.name.rpartition("_")[2]: sample.value
        for family in families
        for sample in family.samples
        if sample.labels.get("receiver") == receiver
    }
