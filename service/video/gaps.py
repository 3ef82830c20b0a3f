"""Finds out that a stream of H.264 or H.265 has left frames out, by its frames' numbers.

The frames that follow refer to the missing ones, up to the next keyframe. FFmpeg's H.264 decoder
and NVDEC patch them up without a word, so that what has moved leaves a ghost to be detected.
The names of fields are those of the two standards' sections 7.3.
"""

import heapq
import re
from collections.abc import Iterator

import av

_START_CODE = re.compile(b"\0\0\x01")
HEADER_BYTES = 512  # of a unit; all that is read here lies within them
PROFILES_WITH_CHROMA_FORMAT = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)


class Gaps:
    """Give it each packet that is to be decoded. With other codecs it finds none."""

    def __init__(self, codec: str, announced: bytes = b"") -> None:
        """Some cameras send their parameters only in the SDP, where they are `announced`."""
        has_start_codes = not announced.startswith(b"\x01")  # FLV and MP4 have lengths instead
        by_codec: dict[str, _H264 | _H265] = {"h264": _H264(), "hevc": _H265()}
        self._numbers = by_codec.get(codec) if has_start_codes else None
        self._is_broken = False
        self.follows(announced)

    def is_whole(self, packet: av.Packet) -> bool:
        """False from a gap until the next keyframe."""
        follows = self.follows(memoryview(packet))
        self._is_broken = not packet.is_keyframe and (self._is_broken or not follows)
        return not self._is_broken

    def follows(self, data: bytes | memoryview) -> bool:
        """Whether no frame is missing just before this packet. Of a keyframe it says nothing."""
        if self._numbers is None:
            return True
        try:
            return self._numbers.follows(_units(data))
        except EOFError:  # a damaged header is for the decoder to judge
            return True


class _Bits:
    def __init__(self, unit: bytes) -> None:
        unit = unit.replace(b"\0\0\x03", b"\0\0")
        self._value, self._left = int.from_bytes(unit), 8 * len(unit)

    def take(self, count: int) -> int:
        if count > self._left:
            raise EOFError
        self._left -= count
        taken = self._value >> self._left
        self._value -= taken << self._left
        return taken

    def golomb(self, most: int = 2**32) -> int:
        zeros = self._left - self._value.bit_length()
        if (number := self.take(2 * zeros + 1) - 1) > most:
            raise EOFError
        return number

    def skip_golombs(self, count: int) -> None:
        for _ in range(count):
            self.golomb()


def _units(data: bytes | memoryview) -> Iterator[_Bits]:
    for start in _START_CODE.finditer(data):
        yield _Bits(bytes(data[start.end() : start.end() + HEADER_BYTES]))


class _H264:
    """`frame_num` goes up by one after each frame that others may refer to."""

    def __init__(self) -> None:
        self._number_bits = self._plane_bits = 0  # 0 while the numbers say nothing
        self._last_reference: int | None = None

    def follows(self, units: Iterator[_Bits]) -> bool:
        for bits in units:
            is_reference, kind = bits.take(3), bits.take(5)
            if kind == 7:
                self._read_sequence(bits)
            elif kind in (1, 5):
                return not self._number_bits or self._read_slice(bits, bool(is_reference))
        return True

    def _read_slice(self, bits: _Bits, is_reference: bool) -> bool:
        bits.skip_golombs(3)  # first_mb_in_slice to pic_parameter_set_id
        bits.take(self._plane_bits)
        number, last = bits.take(self._number_bits), self._last_reference
        if is_reference:
            self._last_reference = number
        return last is None or (number - last) % 2**self._number_bits <= 1

    def _read_sequence(self, bits: _Bits) -> None:
        self._number_bits = self._plane_bits = 0
        profile = bits.take(24) >> 16
        bits.golomb()  # seq_parameter_set_id
        if profile in PROFILES_WITH_CHROMA_FORMAT:
            is_444 = bits.golomb() == 3
            self._plane_bits = 2 * bits.take(is_444)
            bits.skip_golombs(2)  # the bit depths
            if bits.take(2) & 1:  # seq_scaling_matrix_present_flag
                for index in range(12 if is_444 else 8):
                    if bits.take(1):
                        _skip_scaling_list(bits, 16 if index < 6 else 64)
        number_bits = bits.golomb(12) + 4
        order_type = bits.golomb()
        if order_type == 0:
            bits.golomb()  # log2_max_pic_order_cnt_lsb_minus4
        elif order_type == 1:
            bits.take(1)
            bits.skip_golombs(2)
            bits.skip_golombs(bits.golomb(255))  # offset_for_ref_frame
        bits.golomb()  # max_num_ref_frames
        if not bits.take(1):  # gaps_in_frame_num_value_allowed_flag
            self._number_bits = number_bits


def _skip_scaling_list(bits: _Bits, size: int) -> None:
    scale = 8
    for _ in range(size):
        code = bits.golomb()
        scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
        if not scale:
            return


class _H265:
    """In the order of showing, the picture order count goes up by one, with nearly any encoder.

    With B-frames that order is known a few frames late, and so is a gap.
    """

    def __init__(self) -> None:
        self._count_bits = self._plane_bits = self._extra_bits = self._output_bits = 0
        self._reordered = 0  # frames, at the most
        self._latest = self._shown = 0  # counts, which unlike those in the stream do not wrap
        self._waiting: list[int] = []
        self._counts_by_one = False

    def follows(self, units: Iterator[_Bits]) -> bool:
        for bits in units:
            kind, layer = bits.take(7), bits.take(9) >> 3
            if layer:
                continue
            if kind == 33:
                self._read_sequence(bits)
            elif kind == 34:
                bits.skip_golombs(2)  # its id, and its sequence's
                self._output_bits, self._extra_bits = bits.take(2) & 1, bits.take(3)
            elif kind < 32 and self._count_bits and bits.take(1):  # a frame's first slice
                return self._is_next(self._read_count(bits, kind), kind)
        return True

    def _is_next(self, count: int, kind: int) -> bool:
        wrap = 2**self._count_bits
        self._latest += (count - self._latest + wrap // 2) % wrap - wrap // 2
        if kind >= 16:  # a keyframe
            self._shown, self._waiting = self._latest, []
        elif kind not in (6, 7, 8, 9):  # those are shown before their keyframe
            heapq.heappush(self._waiting, self._latest)
        if len(self._waiting) <= self._reordered:
            return True
        before, self._shown = self._shown, heapq.heappop(self._waiting)
        is_next = self._shown == before + 1
        self._counts_by_one |= is_next
        return is_next or not self._counts_by_one

    def _read_count(self, bits: _Bits, kind: int) -> int:
        if kind in (19, 20):  # an IDR frame
            return 0
        bits.take(kind >= 16)  # no_output_of_prior_pics_flag
        bits.golomb()  # slice_pic_parameter_set_id
        bits.take(self._extra_bits)
        bits.golomb()  # slice_type
        bits.take(self._output_bits + self._plane_bits)
        return bits.take(self._count_bits)

    def _read_sequence(self, bits: _Bits) -> None:
        self._count_bits = 0
        sublayers = bits.take(8) >> 1 & 7
        bits.take(96)  # the profile, tier and level; then those of each sublayer that has its own
        has_own = [(bits.take(1), bits.take(1)) for _ in range(8 if sublayers else 0)]
        bits.take(sum(88 * profile + 8 * level for profile, level in has_own[:sublayers]))
        bits.golomb()  # sps_seq_parameter_set_id
        self._plane_bits = 2 * bits.take(bits.golomb() == 3)
        bits.skip_golombs(2)  # the size
        bits.skip_golombs(4 * bits.take(1) + 2)  # the conformance window, and the bit depths
        count_bits = bits.golomb(12) + 4
        bits.skip_golombs(3 * sublayers * bits.take(1) + 1)
        self._reordered, self._count_bits = bits.golomb(16), count_bits
