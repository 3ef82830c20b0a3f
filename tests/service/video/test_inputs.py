"""Files as people really have them: stray stamps, missing numbers, wide pixels and HDR."""

from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from tests.support.models import blob_picture
from tests.support.server import wait_until
from yoloserve.service import Detector
from yoloserve.service.errors import RequestError
from yoloserve.service.video.pictures import PictureMaker
from yoloserve.service.video.sources import open_source

from .cameras.support import pipeline_of, watching, write_wide_model
from .clips import frames_of, sliding, write_clip
from .test_live import serving

HOURS = 7200


def times_with(tmp_path, shifts, suffix="ts"):
    """Of 20 frames, ten a second, whose stamps are off by `shifts`. No muxer writes such a file."""
    path = write_clip(tmp_path / f"a.{suffix}", sliding(20), [20_000 + n / 10 for n in range(20)])
    data = bytearray(path.read_bytes())
    starts = [at for at in range(len(data)) if data[at : at + 4] == b"\0\0\x01\xe0"]
    for index, seconds in shifts.items():
        at = starts[index] + 9
        field = int.from_bytes(data[at : at + 5])
        ticks = (field >> 33 & 7) << 30 | (field >> 17 & 0x7FFF) << 15 | field >> 1 & 0x7FFF
        ticks += round(seconds * 90_000)
        field = 0x21_0001_0001 | ticks >> 30 << 33 | (ticks >> 15 & 0x7FFF) << 17
        data[at : at + 5] = (field | (ticks & 0x7FFF) << 1).to_bytes(5)
    with closing(open_source(bytes(data))) as video:
        return [frame.time for frame in frames_of(video)]


@pytest.mark.parametrize("seconds", [HOURS, -HOURS])
@pytest.mark.parametrize("strays", [[9], [5, 6, 7], [4, 6, 15], [0], [1], [18], [19]], ids=str)
def test_stray_stamps_do_not_move_the_time(tmp_path, strays, seconds):
    times = times_with(tmp_path, dict.fromkeys(strays, seconds))
    assert times == pytest.approx(np.arange(20) / 10)


def test_a_small_stray_is_found_too_and_a_real_pause_stays(tmp_path):
    times = times_with(tmp_path, {4: 2} | dict.fromkeys(range(10, 20), HOURS))
    assert times == pytest.approx([n / 10 + HOURS * (n >= 10) for n in range(20)])
    slides = write_clip(tmp_path / "a.mp4", sliding(4), [0, 0.1, 0.2, 600])
    with closing(open_source(slides)) as video:
        assert [frame.time for frame in frames_of(video)] == pytest.approx([0, 0.1, 0.2, 600])


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        ("%04d.png", [0, 5, 10, 15]),
        ("%04d.png", [1000, 1001, 1002]),
        ("[a] 5%% %d.jpg", [8, 9, 11, 100]),
        ("%d.png", [1798704000200, 1798704000201]),
        ("%03d/frame.png", [1, 2, 4]),
    ],
)
def test_a_row_of_pictures_is_read_whole_whatever_its_numbers(tmp_path, pattern, numbers):
    for index, number in enumerate(numbers):
        path = tmp_path / (pattern % number)
        path.parent.mkdir(exist_ok=True)
        cv2.imwrite(str(path), np.full((32, 32, 3), 50 * index, np.uint8))
    (tmp_path / "0001 copy.png").write_text("not one of them")
    with closing(open_source(tmp_path / pattern)) as video:
        greys = [PictureMaker()(frame.decoded).mean() for frame in frames_of(video)]
    assert greys == pytest.approx(50 * np.arange(len(numbers)), abs=2)


@pytest.mark.parametrize(
    ("empty", "cause"),
    [
        ([0], "0.png is empty"),
        ([1], "1.png is empty"),
        ([3], "3.png is empty"),
        ([1, 2], "1.png and 1 more are empty"),
        ([0, 1, 2, 3], "has no picture: .*0.png and 3 more"),
    ],
)
def test_an_empty_picture_is_named_after_the_good_ones(tmp_path, empty, cause):
    for number in range(4):
        cv2.imwrite(str(tmp_path / f"{number}.png"), np.zeros((32, 32, 3), np.uint8))
    for number in empty:
        (tmp_path / f"{number}.png").write_bytes(b"")
    frames = []
    with pytest.raises(RequestError, match=cause), closing(open_source(tmp_path / "%d.png")) as row:
        frames.extend(frames_of(row))
    assert len(frames) == 4 - len(empty)


@pytest.fixture(scope="module")
def letterbox(tmp_path_factory):
    cfg = write_wide_model(tmp_path_factory.mktemp("letterbox"))
    cfg.write_text(cfg.read_text().replace("[net]", "[net]\nletter_box=1"))
    return cfg


def squeezed(path, across, down, turn=0):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(across, down) ** (-1 if turn else 1)
        if turn:
            stream.set_display_rotation(turn)

    picture = np.rot90(blob_picture((0, 2, 1))[::down, ::across], -turn // 90)
    return write_clip(path, [picture] * 9, prepare=prepare)


@pytest.mark.parametrize(("across", "down", "turn"), [(2, 1, 0), (1, 2, 0), (2, 1, 90)])
def test_a_letterbox_gets_the_true_shape_and_boxes_are_in_stored_pixels(
    tmp_path, letterbox, across, down, turn
):
    with Detector(letterbox, backend="cpu") as detector:
        true = next(iter(detector.track([(0, blob_picture((0, 2, 1)))])))
        *_, last = detector.track(squeezed(tmp_path / "a.mp4", across, down, turn))
    assert (last.width, last.height, len(last.boxes)) == (192 // across, 128 // down, 1)
    assert last.boxes == pytest.approx(true.boxes / [across, down, across, down], abs=0.5)


def test_a_camera_gets_the_true_shape_too(tmp_path, letterbox):
    data = squeezed(tmp_path / "a.ts", 2, 1).read_bytes()
    with (
        pipeline_of(letterbox) as pipeline,
        serving(lambda client: client.sendall(data)) as host,
        watching(f"tcp://{host}", lambda name: pipeline) as camera,
    ):
        first, *_ = wait_until(lambda: camera.results)
    assert first.width == 96
    assert first.boxes.tolist() == [pytest.approx([16, 32, 64, 64], abs=0.5)]


def test_hdr_gets_the_colours_of_the_same_scene_in_sdr():
    """The picture is put into PQ by BT.2408, which shows SDR's white at 203 nits."""
    rgb = np.array([200, 60, 30])
    to_2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    light = (to_2020 @ (rgb / 255) ** 2.4 * 203 / 10_000) ** 0.1593
    pq = ((0.8359 + 18.8516 * light) / (1 + 18.6875 * light)) ** 78.8438
    frame = av.VideoFrame.from_ndarray(np.full((16, 16, 3), pq * 65535, np.uint16), "rgb48le")
    frame.color_trc, frame.color_primaries = 16, 9
    assert PictureMaker()(frame)[8, 8, ::-1] == pytest.approx(rgb, abs=12)
