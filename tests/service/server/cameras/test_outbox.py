from yoloserve.service.server.cameras.outbox import Outbox
from yoloserve.service.store.records import NewEvent, Receipt


def test_a_hub_whose_queue_is_full_is_offered_one_record_until_it_takes_that():
    def offer(received):
        batch = outbox.next_batch({})
        outbox.acknowledge(Receipt(received, stored=0))
        return [number for number, _ in batch.records]

    outbox = Outbox()
    for _ in range(4):
        outbox.add(NewEvent("door", 0, "alert", {"name": "crowd"}))
    assert [offer(received) for received in (0, 0, 1, 4, 4)] == [
        [1, 2, 3, 4],
        [1],
        [1],
        [2, 3, 4],
        [],
    ]
