"""The GPU's resize kernel and its table of slots, compiled for the CPU."""

import ctypes
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.frames import COLOURS, colourful, decoded_on_cpu, host_frame, packets_of
from yoloserve.engines.loaders.sources import load_model
from yoloserve.plugins.cuda.compiler import HEADERS
from yoloserve.service.imaging.resize import to_input
from yoloserve.service.imaging.tiling import Window
from yoloserve.service.pipeline.gpu.frame import FrameFormat
from yoloserve.service.pipeline.gpu.lane import RESIZE
from yoloserve.service.pipeline.gpu.picture import GpuPicture
from yoloserve.service.pipeline.gpu.slot import SLOT_BYTES, write_slot
from yoloserve.service.pipeline.job import Job, View
from yoloserve.service.video.pictures import PictureMaker, as_array

PICTURE = colourful()
WINDOWS = [Window(0, 0, 320, 182), Window(101, 33, 320, 182), Window(2, 7, 41, 50)]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("there is no c++ on PATH")
    source = Path(__file__).with_name("resize_on_host.cpp")
    library = tmp_path_factory.mktemp("kernel") / "resize.so"
    folders = ["-I", HEADERS, "-I", RESIZE.parent]
    subprocess.run(["c++", "-shared", "-fPIC", *folders, source, "-o", library], check=True)
    return ctypes.CDLL(library)


@pytest.fixture(params=[(3, False), (3, True), (1, False)], ids=["plain", "letterbox", "grey"])
def model(blobs, request):
    channels, letterbox = request.param
    return replace(
        load_model(str(blobs)), width=96, height=96, channels=channels, letterbox=letterbox
    )


def errors(kernel, model, pixels, rgb):
    """Of each input value, in levels of 255, against the CPU's resize."""
    job, table = Job(None, windows=WINDOWS), np.zeros(len(WINDOWS) * SLOT_BYTES, np.uint8)
    for slot, window in enumerate(WINDOWS):
        write_slot(table.data, slot, View(job, slot, pixels.crop(window)), model, by_class=False)
    actual = np.zeros((len(WINDOWS), model.channels, model.height, model.width), np.float32)
    kernel.run(table.ctypes, len(WINDOWS), actual.ctypes, model.width, model.height, model.channels)
    if model.channels == 1:
        rgb = np.round(rgb @ [[0.299], [0.587], [0.114]]).astype(np.uint8)
    return 255 * np.abs(actual - [to_input(window.crop(rgb), model) for window in WINDOWS])


def test_python_and_cuda_agree_on_a_slots_size(kernel):
    assert kernel.slot_bytes() == SLOT_BYTES


@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_is_resized_as_on_the_cpu(kernel, model, channels):
    stored = PICTURE[..., :channels].copy()
    picture = GpuPicture.dense(SimpleNamespace(address=stored.ctypes.data), 320, 182, channels)
    rgb = np.broadcast_to(stored, PICTURE.shape).copy()
    assert errors(kernel, model, picture, rgb).max() < (0.51 if model.channels == 1 else 0.02)


@pytest.mark.parametrize(("matrix", "full_range"), COLOURS)
def test_a_video_frame_gets_the_colours_that_the_cpu_gives_it(kernel, model, matrix, full_range):
    (decoded,) = decoded_on_cpu(packets_of([PICTURE], matrix=matrix, full_range=full_range))
    frame = host_frame(decoded, FrameFormat(320, 182, matrix, full_range))
    bgr = PictureMaker()(decoded)
    off = errors(kernel, model, frame, bgr[..., ::-1].copy())
    assert off.mean() < 1.5
    assert off.max() < 4  # FFmpeg's quick conversion rounds down


@pytest.mark.parametrize(("matrix", "full_range"), COLOURS)
def test_a_downloaded_frame_is_the_picture_that_the_cpu_decodes(matrix, full_range):
    (decoded,) = decoded_on_cpu(packets_of([PICTURE], matrix=matrix, full_range=full_range))
    frame = host_frame(decoded, FrameFormat(320, 182, matrix, full_range))
    assert np.array_equal(as_array(frame), PictureMaker()(decoded))
