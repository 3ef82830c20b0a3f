"""A port in front of a running server. To a browser, closing it is the server stopping."""

import select
import socket
import threading
from contextlib import suppress

from yoloserve.service.ray.local import reserve_ports


class Relay:
    def __init__(self, server):
        self._target = ("127.0.0.1", server.port)
        self._port = int(reserve_ports(1)[0])
        self.url = f"http://127.0.0.1:{self._port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        self._stopped, self._threads = threading.Event(), []
        self._spawn(self._accept, socket.create_server(("127.0.0.1", self._port)))

    def stop(self):
        self._stopped.set()
        for thread in self._threads:
            thread.join()

    def _spawn(self, work, connection):
        thread = threading.Thread(target=work, args=[connection], daemon=True)
        self._threads.append(thread)
        thread.start()

    def _readable(self, *sockets):
        while not self._stopped.is_set():
            yield from select.select(sockets, [], [], 0.05)[0]

    def _accept(self, listener):
        with listener:
            for _ in self._readable(listener):
                self._spawn(self._pass_on, listener.accept()[0])

    def _pass_on(self, client):
        with client, socket.create_connection(self._target) as server, suppress(ConnectionError):
            for sender in self._readable(client, server):
                if not (data := sender.recv(1 << 16)):
                    break
                (server if sender is client else client).sendall(data)
