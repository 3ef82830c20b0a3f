import threading
from http.server import BaseHTTPRequestHandler

import av
import numpy as np
import pytest
from PIL import Image

from tests.support.loopback import http_server
from tests.support.models import blob_picture, encode
from yoloserve.service import Detector

from .cameras.support import write_wide_model
from .clips import noisy, sliding, write_clip


@pytest.fixture(scope="module")
def detector(blobs):
    with Detector(blobs, backend="cpu") as opened:
        yield opened


def wide(folder):
    return Detector(write_wide_model(folder), backend="cpu")


@pytest.fixture(scope="module")
def patchwork(tmp_path_factory):
    """Cells of all three classes with scores from near 0 to near 1, which lie across the tiles."""
    random = np.random.default_rng(0)
    cells = [(column, row) for column in range(6) for row in range(4)]
    pictures = [
        blob_picture(*((random.integers(3), *cell, random.uniform(0.4, 0.7)) for cell in cells))
        for _ in range(8)
    ]
    return write_clip(tmp_path_factory.mktemp("clips") / "patchwork.mp4", pictures)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"confidence": 0.05, "classes": ["red"]},
        {"confidence": 0.5, "max_detections": 9},
        {"confidence": 0.5, "tile": 80},
        {"class_confidence": {"red": 0.7}, "max_detections": 10},
        {"class_confidence": {"red": 0.7}, "agnostic": True, "iou": 0, "tile": 80},
    ],
)
def test_a_frames_boxes_are_those_of_detect(detector, patchwork, options):
    with av.open(str(patchwork)) as container:
        pictures = [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]
    for picture, result in zip(pictures, detector.track(patchwork, **options), strict=True):
        alone = detector.detect(picture, **options)
        assert [(one.label, one.confidence, one.box) for one in result.detections] == [
            (one.label, one.confidence, one.box) for one in alone.detections
        ]
        assert result.detections
        assert result.truncated == alone.truncated


def test_a_clip_is_tracked_and_counted(tmp_path):
    path = write_clip(tmp_path / "a.mp4", sliding(24))
    results = list(wide(tmp_path).track(path, lines={"door": (96, 0, 96, 128)}))
    assert [result.frame for result in results] == list(range(1, 25))
    assert {result.detections[0].track_id for result in results[2:]} == {1}
    assert results[-1].counts == {"door": {"in": 0, "out": 1}}


def test_a_sideways_clip_is_upright(detector, tmp_path):
    stored = [np.rot90(blob_picture((1, 4, 0)))]
    path = write_clip(tmp_path / "a.mp4", stored, prepare=lambda s: s.set_display_rotation(-90))
    (result,) = detector.track(path)
    assert (result.width, result.height) == (192, 128)
    assert result.to_json()["detections"][0]["box"] == {"x1": 128, "y1": 0, "x2": 160, "y2": 32}


def test_a_file_whose_size_changes_keeps_its_lines_in_place(tmp_path):
    small = write_clip(tmp_path / "a.ts", sliding(24)[:10]).read_bytes()
    large = write_clip(tmp_path / "b.ts", sliding(24, scale=2)[10:]).read_bytes()
    results = list(wide(tmp_path).track(small + large, lines="door=128,0,128,128"))
    assert [result.width for result in results] == [192] * 10 + [384] * 14
    assert [result.frame for result in results if result.events] == [18]


def test_the_frames_under_way_come_before_a_cut_files_error(detector, tmp_path):
    data = write_clip(tmp_path / "a.mkv", noisy(20)).read_bytes()
    results = []
    with pytest.raises(ValueError, match="cut short") as raised:
        results.extend(detector.track(data[: len(data) // 2]))
    assert f"after frame {len(results)}," in str(raised.value)


def test_a_live_source_gives_its_newest_frame(detector):
    """An MJPEG camera sends 200 frames while the reader is busy with the first."""
    jpeg, go_on = encode(blob_picture((0, 1, 1)), ".jpg"), threading.Event()
    part = b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (
        len(jpeg),
        jpeg,
    )

    class Camera(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=f")
            self.end_headers()
            self.wfile.write(part * 200)
            go_on.wait(60)
            self.wfile.write(part * 200)

    with http_server(Camera) as server:
        results = detector.track(f"http://{server.host}/video")
        first = next(results)
        go_on.set()
        for thread in threading.enumerate():
            if thread.name == "receive":
                thread.join(60)
        numbers = []
        with pytest.raises(ConnectionError, match="has stopped"):
            numbers.extend(result.frame for result in results)
    assert first.detections[0].label == "red"
    assert numbers == [400]


def test_any_iterable_of_timed_pictures_is_tracked(tmp_path):
    pictures, options = sliding(24), {"lines": "door=96,0,96,128"}
    timed = [(100 + index / 10, picture) for index, picture in enumerate(pictures)]
    taken = []

    def live():
        buffer = np.empty_like(pictures[0])
        for time, buffer[:] in timed:
            taken.append(time)
            yield time, buffer

    with wide(tmp_path) as detector:
        listed = list(detector.track(timed, **options))
        as_pillow = [(time, Image.fromarray(picture[..., ::-1])) for time, picture in timed]
        assert list(detector.track(as_pillow, **options)) == listed
        results = []
        for result in detector.track(live(), pictures=True, **options):
            assert result.time == taken[-1]
            results.append(result)
    assert results == listed
    assert (listed[-1].counts, listed[-1].picture) == ({"door": {"in": 0, "out": 1}}, None)
    assert np.array_equal([result.picture for result in results], pictures)


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        ([blob_picture()], "frame 1: it is a ndarray and not a pair"),
        ([(blob_picture(), 0)], "does not start with a number"),
        ([(1, blob_picture()), (0, blob_picture())], "frame 2: its time, 0.0 s, is before"),
        ([(0, blob_picture() / 255)], "frame 1: the array is float64"),
        ([(0, None)], "its picture is a NoneType"),
    ],
)
def test_a_bad_frame_is_named(detector, frames, cause):
    with pytest.raises(ValueError, match=cause):
        list(detector.track(frames))


def test_a_results_picture_has_its_privacy_masks_blacked_out(detector, tmp_path):
    picture = blob_picture((0, 1, 1), (1, 4, 1))
    grey = np.full((128, 192), 90, np.uint8)
    options = {"pictures": True, "privacy_masks": {"left": (0, 0, 96, 0, 96, 128, 0, 128)}}
    for source in (write_clip(tmp_path / "a.mp4", [picture]), [(0, picture)]):
        (result,) = detector.track(source, **options)
        assert [one.label for one in result.detections] == ["green"]
        assert not result.picture[:, :96].any()
        assert result.picture[48, 144, 1] > 200
    (result,) = detector.track([(0, grey)], **options)
    assert result.picture[0, [0, 100]].tolist() == [[0, 0, 0], [90, 90, 90]]
