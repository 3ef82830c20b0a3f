"""MJPEG files: what `curl` saves of a camera, and bare JPEGs in a row."""

import sys
from contextlib import closing

import numpy as np
import pytest

from tests.support.models import encode
from yoloserve.service.errors import RequestError, TooLarge
from yoloserve.service.video.sources import open_source, open_upload

from .clips import frames_of, noisy, saved_stream

PICTURES = noisy(4)
JPEGS = [encode(picture, ".jpg") for picture in PICTURES]
SAVED, NO_LENGTHS = saved_stream(PICTURES), saved_stream(PICTURES, with_length=False)
WHOLE = {
    "plain": SAVED,
    "closing boundary": SAVED + b"--edge--\r\n",
    "stopped in the next head": SAVED + b"--edge\r\nContent-Ty",
    "boundary after each part": SAVED.removeprefix(b"--edge\r\n") + b"--edge\r\n",
    "no lengths": NO_LENGTHS,
    "no last line end": NO_LENGTHS[:-2],
    "LF": b"".join(b"--edge\ncontent-type: image/jpeg\n\n%s\n" % jpeg for jpeg in JPEGS),
    "curl -i": b"HTTP/1.1 200 OK\r\nContent-Type: multipart/x-mixed-replace\r\n\r\n" + SAVED,
    "bare": b"".join(JPEGS),
}


@pytest.fixture(params=["bytes", "upload", "file", "pipe"])
def read(request, tmp_path, monkeypatch):
    """Puts the frames of a file's bytes into a list."""

    def read(data, into):
        (path := tmp_path / "camera.mjpg").write_bytes(data)
        source = {"file": path, "pipe": "-"}.get(request.param, data)
        opener = open_upload if request.param == "upload" else open_source
        with path.open() as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            with closing(opener(source, 1_000_000)) as video:
                into.extend(frame.decoded.to_ndarray(format="gray") for frame in frames_of(video))
        return into

    return read


@pytest.mark.parametrize("kind", WHOLE)
def test_a_whole_one_gives_every_frame(read, kind):
    assert np.array_equal(read(WHOLE[kind], []), [read(jpeg, [])[0] for jpeg in JPEGS])


def test_jpegs_with_no_end_markers_are_not_cut_short(read):
    assert len(read(NO_LENGTHS.replace(b"\xff\xd9", b""), [])) == 4


@pytest.mark.parametrize("kind", ["plain", "no lengths", "bare"])
def test_a_cut_one_gives_its_whole_frames_and_then_says_so(read, kind):
    frames = []
    with pytest.raises(RequestError, match="cut short after frame 3"):
        read(WHOLE[kind][:-3000], frames)
    assert np.array_equal(frames, read(SAVED, [])[:3])


def test_the_limit_on_pixels_holds(read):
    with pytest.raises(TooLarge, match="2000 x 1000"):
        read(saved_stream([np.zeros((1000, 2000, 3), np.uint8)] * 2), [])
