"""The GPU's resize kernel and its table of slots, compiled for the CPU."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

from tests.support.frames import COLOURS, colourful, decoded_on_cpu, host_frame, nv12_of, packets_of
from tests.support.host_gpu import HostRunner, compiled, use_host_gpu
from yoloserve.engines.conventions import Fit, Input
from yoloserve.engines.loaders.sources import load_model
from yoloserve.service.imaging.resize import to_input
from yoloserve.service.imaging.tiling import Window
from yoloserve.service.pipeline.gpu.comparison import run_views
from yoloserve.service.pipeline.gpu.frame import FrameFormat, GpuFrame
from yoloserve.service.pipeline.gpu.lane import RESIZE, GpuLane
from yoloserve.service.pipeline.gpu.records import SLOT, Layout
from yoloserve.service.query import Query
from yoloserve.service.video.pictures import PictureMaker, as_array

PICTURE = colourful()
WINDOWS = [Window(0, 0, 320, 182), Window(101, 33, 320, 182), Window(2, 7, 41, 50)]


@pytest.fixture(autouse=True)
def host_gpu(monkeypatch):
    use_host_gpu(monkeypatch)


@pytest.fixture(params=[(3, False), (3, True), (1, False)], ids=["plain", "letterbox", "grey"])
def model(blobs, request):
    channels, letterbox = request.param
    return replace(
        load_model(str(blobs)),
        width=96,
        height=96,
        channels=channels,
        input=Input("darknet" if letterbox else "stretch"),
    )


def sees_nothing(inputs):
    return np.zeros((len(inputs), 24, 8))


def errors(model, layout, pixels, rgb):
    """Of each input value, in levels of 255, against the CPU's resize."""
    runner = HostRunner(model, sees_nothing, [len(WINDOWS)])
    views = [(window, Query()) for window in WINDOWS]
    run_views(GpuLane(model, runner), layout, pixels.ctypes.data, views)
    actual = runner.stream.download(runner.input)
    if model.channels == 1:
        rgb = np.round(rgb @ [[0.299], [0.587], [0.114]]).astype(np.uint8)
    return 255 * np.abs(actual - [to_input(window.crop(rgb), model) for window in WINDOWS])


def test_python_and_cuda_agree_on_a_slots_size():
    assert compiled(RESIZE).slot_bytes() == SLOT.itemsize


@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_is_resized_as_on_the_cpu(model, channels):
    stored, layout = PICTURE[..., :channels].copy(), Layout.dense(320, 182, channels)
    rgb = np.broadcast_to(stored, PICTURE.shape).copy()
    assert errors(model, layout, stored, rgb).max() < (0.51 if model.channels == 1 else 0.02)


@pytest.mark.parametrize("fit", get_args(Fit))
def test_a_picture_is_resized_and_rounded_as_by_opencv(blobs, fit):
    model = replace(load_model(blobs), width=96, height=64, input=Input(fit, 114, "opencv"))
    noise = np.random.default_rng(0).integers(0, 256, PICTURE.shape, np.uint8)
    off = errors(model, Layout.dense(320, 182, 3), noise, noise)
    assert off.max() < 1.001
    assert (off > 0.001).mean() < 0.001


@pytest.mark.parametrize("sampling", ["darknet", "opencv"])
@pytest.mark.parametrize(("matrix", "full_range"), COLOURS)
def test_a_video_frame_gets_the_colours_that_the_cpu_gives_it(model, matrix, full_range, sampling):
    model = replace(model, input=replace(model.input, sampling=sampling))
    (decoded,) = decoded_on_cpu(packets_of([PICTURE], matrix=matrix, full_range=full_range))
    layout = Layout.of_video(FrameFormat(320, 182, matrix, full_range))
    bgr = PictureMaker()(decoded)
    off = errors(model, layout, nv12_of(decoded), bgr[..., ::-1].copy())
    assert off.mean() < 1.5
    assert off.max() < (4 if sampling == "darknet" else 5)  # FFmpeg's quick conversion rounds down


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_video_frame_keeps_each_pixels_colour(blobs, orientation):
    width, height = (182, 320) if orientation > 4 else (320, 182)
    planes = np.random.default_rng(0).integers(90, 170, (height * 3 // 2, width), np.uint8)
    frame = GpuFrame(0, FrameFormat(width, height, 6, False, orientation), lambda: planes)
    model, layout = replace(load_model(str(blobs)), width=96, height=96), Layout.of_video
    assert errors(model, layout(frame.format), planes, as_array(frame)[..., ::-1].copy()).max() < 4


@pytest.mark.parametrize(("matrix", "full_range"), COLOURS)
def test_a_downloaded_frame_is_the_picture_that_the_cpu_decodes(matrix, full_range):
    (decoded,) = decoded_on_cpu(packets_of([PICTURE], matrix=matrix, full_range=full_range))
    frame = host_frame(decoded, FrameFormat(320, 182, matrix, full_range))
    assert np.array_equal(as_array(frame), PictureMaker()(decoded))
