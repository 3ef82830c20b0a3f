import asyncio

from yoloserve.service.server.gathering import ENOUGH, Gathering


async def groups(arrivals, hang_up=()):
    """Request i arrives after `arrivals[i]` turns of the loop. Gives those that go on together."""
    gathering, by_turn, turn = Gathering(), {}, 0

    async def request(number, turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        await gathering.join()
        by_turn.setdefault(turn, []).append(number)

    tasks = [asyncio.create_task(request(*arrival)) for arrival in enumerate(arrivals)]
    for turn in range(100):
        await asyncio.sleep(0)
        for number in hang_up if turn == 1 else ():
            tasks[number].cancel()
    return list(by_turn.values())


def test_requests_that_come_close_together_go_on_together():
    assert asyncio.run(groups([0, 2, 5, 30])) == [[0, 1, 2], [3]]


def test_a_full_batch_waits_for_no_more():
    assert asyncio.run(groups([0] * ENOUGH + [4])) == [list(range(ENOUGH)), [ENOUGH]]


def test_a_hang_up_strands_no_other():
    assert asyncio.run(groups([0, 0, 3], hang_up=[0])) == [[1, 2]]
