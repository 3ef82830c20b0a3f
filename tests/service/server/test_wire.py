import asyncio
import socket

import pytest

from yoloserve.service.server.worker.wire import Channel, Reader


def test_a_lone_message_goes_at_once_and_those_behind_it_wait_for_each_other(monkeypatch):
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)

    async def turns():
        for _ in range(5):
            await asyncio.sleep(0)

    async def talk():
        loop, now = asyncio.get_running_loop(), 100.0
        monkeypatch.setattr(loop, "time", lambda: now)
        channel = Channel(loop, print, lambda: None, linger=1)
        await loop.create_unix_connection(lambda: channel, sock=ours)

        channel.send(b"first")
        await turns()
        assert Reader().feed(theirs.recv(100)) == [b"first"]

        for message in (b"second", b"third"):
            channel.send(message)
            await turns()
        with pytest.raises(BlockingIOError):
            theirs.recv(100)

        now += 1
        await turns()
        assert Reader().feed(theirs.recv(100)) == [b"second", b"third"]
        channel.close()
        await turns()

    with theirs:
        asyncio.run(talk())
