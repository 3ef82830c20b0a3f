"""Cuts the packets of an H.264 or H.265 file into stretches, each of which can be decoded alone.

A cut is made only where the standard promises that this gives the frames of one pass: at an IDR
frame, or at H.265's CRA frame. A container's keyframes promise less. In H.264 they include the
starts of open GOPs and of a gradual refresh.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import av

from .bitstream import Bitstream

LEAST_PACKETS = 48  # short GOPs are joined, as each stretch has a decoder's start to pay for
MOST_PACKETS, MOST_BYTES = 1000, 64 << 20  # a longer one is passed on in pieces


@dataclass(slots=True)
class Stretch:
    """Packets in the file's order.

    After a CRA frame come RASL frames, which are shown before it and refer to the last stretch. So
    they count as that stretch's. To decode them it borrows the CRA frame and any RADL frames.
    """

    is_whole: bool  # it starts and ends at a cut, and so is no piece of a longer one
    packets: list[av.Packet] = field(default_factory=list)
    size: int = 0  # in bytes
    lent: list[av.Packet] = field(default_factory=list)  # its RASL frames at its start
    borrowed: list[av.Packet] = field(default_factory=list)  # the next one's, to its last RASL
    foreign: set[int | None] = field(default_factory=set)  # the pts of those that are no RASL

    @property
    def is_too_long(self) -> bool:
        return len(self.packets) >= MOST_PACKETS or self.size >= MOST_BYTES

    @property
    def alone(self) -> list[av.Packet]:
        """What a decoder needs that has seen no other stretch."""
        lent = set(map(id, self.lent))
        return [packet for packet in self.packets if id(packet) not in lent] + self.borrowed


def cut(packets: Iterable[av.Packet], bitstream: Bitstream) -> Iterator[Stretch]:
    kinds, stretch = bitstream.kinds, Stretch(is_whole=False)
    before: Stretch | None = None  # it waits until the leading frames of `stretch` have come
    for packet, kind, may_cut in _classified(packets, bitstream):
        is_leading = kind in kinds.radl + kinds.rasl and len(stretch.packets) < LEAST_PACKETS
        if before and not is_leading:
            yield before
            before = None
        if not stretch.packets:
            stretch.is_whole = may_cut
        elif may_cut and (len(stretch.packets) >= LEAST_PACKETS or not stretch.is_whole):
            before, stretch = stretch, Stretch(is_whole=True)
        elif not before and stretch.is_too_long:
            stretch.is_whole = False
            yield stretch
            stretch = Stretch(is_whole=False)
        stretch.packets.append(packet)
        stretch.size += packet.size
        if packet.has_sidedata("new_extradata"):  # only the file's own decoder knows what to do
            stretch.is_whole = False
        if before and kind in kinds.rasl:
            stretch.lent.append(packet)
            before.borrowed = stretch.packets.copy()
            before.foreign = {one.pts for one in stretch.packets} - {p.pts for p in stretch.lent}
    yield from filter(None, [before, stretch])


def _classified(
    packets: Iterable[av.Packet], bitstream: Bitstream
) -> Iterator[tuple[av.Packet, int | None, bool]]:
    """Each with the kind of its first slice, and whether a decoder may start at it."""
    kinds = bitstream.kinds
    are_announced = True  # no packet has brought other parameter sets
    is_reconfigured = False
    for packet in packets:
        brought, first_slice = set(), None
        for unit in bitstream.units(bytes(packet)):
            if (kind := bitstream.kind_of(unit)) in kinds.slices:
                first_slice = kind
                break
            if kind in kinds.parameters:
                brought.add(kind)
                are_announced &= unit in bitstream.announced
        is_reconfigured |= packet.has_sidedata("new_extradata")
        is_start = first_slice in kinds.idr or (first_slice in kinds.cra and packet.pts is not None)
        has_parameters = are_announced or brought == kinds.parameters
        yield packet, first_slice, is_start and has_parameters and not is_reconfigured
