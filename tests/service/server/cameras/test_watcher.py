import asyncio
from types import SimpleNamespace

from yoloserve.service.errors import Unavailable
from yoloserve.service.server.cameras import watcher
from yoloserve.service.server.hub.messages import Identity
from yoloserve.service.server.rollout import watcher as files
from yoloserve.service.settings import Settings


def test_the_file_is_sent_again_to_a_hub_that_was_not_ready(tmp_path, monkeypatch):
    async def call(_hub, _method, _launch, cameras, error):
        sent.append((list(cameras), error))
        if len(sent) == 1:
            raise Unavailable("the server is starting; try again")
        asyncio.current_task().cancel()

    async def follow():
        own = Identity("reader", "replica", 1), Settings.given(), SimpleNamespace(plan=plan), call
        task = asyncio.create_task(watcher.follow_cameras_file(file, *own))
        await asyncio.wait([task], timeout=30)

    monkeypatch.setattr(watcher, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(files, "REST_SECONDS", 0)
    sent, file = [], tmp_path / "cameras.yaml"
    file.write_text("cameras:\n  door: rtsp://127.0.0.1:1/door\n")
    plan = SimpleNamespace(reader="reader", serving=["model"], labels={"model": ("person",)})
    asyncio.run(follow())
    assert sent == [(["door"], None)] * 2
