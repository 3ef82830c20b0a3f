import asyncio

from yoloserve.service.server.cameras.listeners import MOST_FRAMES, Listeners


def test_a_slow_reader_loses_its_oldest_frames_without_events_and_delays_nobody():
    async def read():
        listeners = Listeners(on_change=lambda: None)
        slow, quick, other = (listeners.listen(name) for name in ("door", "door", "yard"))
        firsts = [asyncio.ensure_future(anext(one)) for one in (slow, quick, other)]
        await asyncio.sleep(0)
        listeners.publish("door", b"first", False)
        assert await asyncio.gather(*firsts[:2]) == [[b"first"]] * 2
        frames = [b"%d" % number for number in range(1000)]
        for frame in frames:
            listeners.publish("door", frame, has_events=frame == b"7")
            assert await anext(quick) == [frame]
        assert await anext(slow) == [b"7", *frames[-MOST_FRAMES:]]

        await quick.aclose()
        assert (listeners.count, listeners.cameras) == (2, {"door", "yard"})
        listeners.close()
        assert await firsts[2] == []
        assert [rest async for rest in slow] == [rest async for rest in other] == []
        assert (listeners.count, listeners.cameras) == (0, set())

    asyncio.run(read())
