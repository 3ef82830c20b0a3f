"""The NAL units in a file's packets of H.264 or H.265."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

START_CODE = b"\0\0\x01"


class _Kinds(NamedTuple):
    """A codec's `nal_unit_type`s."""

    shift: int  # of the type in a unit's first byte
    mask: int
    slices: range
    parameters: frozenset[int]
    sequence: int  # the sequence parameter set
    idr: tuple[int, ...]
    cra: tuple[int, ...] = ()
    radl: tuple[int, ...] = ()  # shown before the keyframe that it follows
    rasl: tuple[int, ...] = ()  # and it also refers to frames before that keyframe


_KINDS = {
    "h264": _Kinds(0, 31, range(1, 6), frozenset({7, 8}), 7, (5,)),
    "hevc": _Kinds(1, 63, range(32), frozenset({32, 33, 34}), 33, (19, 20), (21,), (6, 7), (8, 9)),
}


class Bitstream:
    """Finds a packet's NAL units. MP4 and MKV put a length before each, and others a start code."""

    def __init__(self, codec: str, extradata: bytes) -> None:
        self.kinds = _KINDS[codec]
        self._length_bytes = 0
        if extradata.startswith(b"\x01") and len(extradata) > (6 if codec == "h264" else 22):
            self._length_bytes = (extradata[4 if codec == "h264" else 21] & 3) + 1
            self.announced = _recorded_units(codec, extradata)  # parameter sets
        else:
            self.announced = list(self.units(extradata))

    def units(self, data: bytes) -> Iterator[bytes]:
        start = 0
        while start < len(data):
            if self._length_bytes:
                length = int.from_bytes(data[start : start + self._length_bytes])
                start += self._length_bytes
                if start + length > len(data):
                    return
                unit, start = data[start : start + length], start + length
            else:
                end = data.find(START_CODE, start) % (len(data) + 1)  # -1 becomes the end
                unit, start = data[start:end], end + len(START_CODE)
            if unit := unit.rstrip(b"\0"):
                yield unit

    def kind_of(self, unit: bytes) -> int:
        return unit[0] >> self.kinds.shift & self.kinds.mask

    def with_start_codes(self, packets: Sequence[list[bytes]]) -> list[bytes]:
        """Each packet's units as NVDEC takes them. The first also gets the announced parameters."""
        every = [self.announced + packets[0], *packets[1:]]
        return [START_CODE.join([b"\0", *units]) for units in every]

    def has_one_sequence(self, packets: Sequence[list[bytes]]) -> bool:
        """Whether one sequence parameter set holds for all, and so one size and one colour."""
        is_brought = self.kinds.sequence in map(self.kind_of, packets[0])
        units = chain([] if is_brought else self.announced, *packets)
        return len({unit for unit in units if self.kind_of(unit) == self.kinds.sequence}) == 1


def _recorded_units(codec: str, record: bytes) -> list[bytes]:
    """The parameter sets in an MP4's `avcC` or `hvcC`: lists of them, each after its count."""
    units = []
    lists, start = (2, 5) if codec == "h264" else (record[22], 23)
    for index in range(lists):
        if codec == "h264":
            count, start = int.from_bytes(record[start : start + 1]), start + 1
            count &= 255 if index else 31
        else:
            count, start = int.from_bytes(record[start + 1 : start + 3]), start + 3
        for _ in range(min(count, len(record) - start)):
            end = start + 2 + int.from_bytes(record[start : start + 2])
            units.append(record[start + 2 : end].rstrip(b"\0"))
            start = end
    return list(filter(None, units))
