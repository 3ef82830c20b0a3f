import av
import numpy as np
import pytest

from tests.support.frames import colourful, packets_of
from yoloserve.service.video.gaps import Gaps

PICTURES = [np.roll(colourful(96, 72), index, axis=1) for index in range(320)]


def refused(packets, codec, announced=None):
    gaps = Gaps(codec, announced or b"")
    return [index for index, packet in enumerate(packets) if not gaps.is_whole(packet)]


@pytest.mark.parametrize(
    ("codec", "encoding"),
    [
        ("h264", {}),
        ("h264", {"bframes": 3, "b-adapt": 0, "open-gop": 1, "keyint": 30}),
        ("h264", {"interlaced": 1, "slices": 2, "cqm": "jvt"}),
        ("h264", {"pixels": "yuv444p", "intra-refresh": 1, "keyint": 30}),
        ("hevc", {"keyint": 300}),  # its count wraps
        ("hevc", {"bframes": 3, "b-adapt": 0, "open-gop": 1, "keyint": 30}),
        ("hevc", {"bframes": 3, "temporal-layers": 2, "pixels": "yuv444p", "keyint": 30}),
    ],
)
def test_a_whole_stream_has_no_gap(codec, encoding):
    assert refused(packets_of(PICTURES, codec, **encoding), codec) == []


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("lost", [3, 16, 20])  # H.264's number wraps at 16; 20 is a keyframe
def test_frames_are_refused_from_a_gap_to_the_next_keyframe(codec, lost):
    packets = packets_of(PICTURES[:50], codec, keyint=20, scenecut=0)
    del packets[lost]
    assert refused(packets, codec) == list(range(lost, 19 if lost < 20 else 39))


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_gap_is_found_among_b_frames(codec):
    packets = packets_of(PICTURES[:40], codec, keyint=30, scenecut=0, bframes=2, **{"b-adapt": 0})
    del packets[10]  # a P-frame
    found = refused(packets, codec)
    assert found[0] <= 14
    assert found == list(range(found[0], 29))


def test_parameters_may_be_announced_and_not_sent():
    first, *rest = packets_of(PICTURES[:6])
    announced, start, data = bytes(first).partition(b"\0\0\x01\x65")
    keyframe = av.Packet(start + data)
    keyframe.is_keyframe = True
    assert refused([keyframe, rest[0], *rest[2:]], "h264", announced) == [2, 3, 4]


@pytest.mark.parametrize(("codec", "header"), [("h264", b"\x67\x64"), ("hevc", b"\x42\x01")])
def test_damaged_parameters_are_left_to_the_decoder(codec, header):
    random = np.random.default_rng(0)
    packets = [av.Packet(b"\0\0\x01" + header + random.bytes(size)) for size in range(300)]
    assert refused(packets, codec) == []
