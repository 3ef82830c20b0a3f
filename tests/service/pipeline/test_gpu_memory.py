"""The reuse of pictures' blocks, with a stream that only counts."""

from yoloserve.plugins.cuda import Tensor
from yoloserve.service.pipeline.gpu.memory import KEPT_BYTES, PictureMemory


class CountingStream:
    def __init__(self):
        self.allocations = 0

    def borrow(self, shape, dtype):
        self.allocations += 1
        return Tensor(self.allocations, shape, dtype(0).dtype)

    def wait(self):
        pass


def test_a_block_is_reused_only_once_nothing_holds_it():
    memory = PictureMemory(CountingStream())
    first, second = memory.take(800_000), memory.take(800_000)
    assert (first.address, second.address) == (1, 2)
    assert 800_000 <= first.tensor.nbytes <= 1_200_000
    del first
    assert memory.take(790_000).address == 1


def test_it_keeps_no_more_than_its_limit():
    memory = PictureMemory(stream := CountingStream())
    for size, count in ((KEPT_BYTES // 4, 12), (2 * KEPT_BYTES, 1)):
        blocks = [memory.take(size) for _ in range(count)]
        blocks.clear()
        before = stream.allocations
        blocks += [memory.take(size) for _ in range(count)]
        assert (count - (stream.allocations - before)) * size <= KEPT_BYTES


def test_past_the_limit_only_the_surplus_goes_and_the_oldest_size_first():
    memory, size = PictureMemory(stream := CountingStream()), KEPT_BYTES // 4
    memory.take(1000)
    blocks = [memory.take(size) for _ in range(5)]
    blocks.clear()
    blocks += [memory.take(size) for _ in range(5)]
    assert stream.allocations == 6 + 1
    assert memory.take(1000).address == 8
