"""NVDEC, and the resize of its planes, against FFmpeg on the CPU."""

from contextlib import closing
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from tests.service.video.cameras.support import (
    clip,
    config_of,
    pipeline_of,
    rtsp_server,
    wait_for_track,
    watching,
    write_wide_model,
)
from tests.support.frames import COLOURS, colourful, decoded_on_cpu, packets_of
from tests.support.models import blob_picture
from tools.cameras.rtsp import Publisher
from yoloserve.service.imaging.resize import to_input
from yoloserve.service.imaging.tiling import Window
from yoloserve.service.pipeline.gpu.comparison import run_views
from yoloserve.service.pipeline.gpu.frame import VideoFormat, frame_memory
from yoloserve.service.pipeline.gpu.nvdec import LocalDecoder
from yoloserve.service.pipeline.gpu.records import Layout
from yoloserve.service.query import Query
from yoloserve.service.video.cameras.hardware import HardwareDecoder
from yoloserve.service.video.pictures import PictureMaker

CODECS = ["h264", "hevc"]
PICTURES = [np.roll(colourful(), 8 * index, axis=1) for index in range(20)]


@pytest.fixture(scope="module")
def pipeline(gpu, tmp_path_factory):
    with pipeline_of(write_wide_model(tmp_path_factory.mktemp("wide")), "auto") as opened:
        yield opened


def decode(gpu, packets, codec):
    stream = SimpleNamespace(name=codec, extradata=None)

    def open_video(*video):
        return LocalDecoder(gpu, VideoFormat(*video))

    with closing(HardwareDecoder(open_video, config_of("rtsp://127.0.0.1/"), stream)) as decoder:
        frames = [frame for packet in packets for frame in decoder.decode(packet, 0)]
    return [(frame.picture(), frame.stamp) for frame in frames]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("bframes", [0, 2])
def test_frames_come_in_order_and_outlast_the_decoder(gpu, codec, bframes):
    packets = packets_of(PICTURES, codec, bframes=bframes, keyint=8)
    frames, expected = decode(gpu, packets, codec), decoded_on_cpu(packets, codec)
    assert len(frames) >= len(PICTURES) - (6 if bframes else 0)
    for index, (frame, seconds) in enumerate(frames):
        assert seconds == pytest.approx(index / 10)
        assert np.array_equal(frame.download(), expected[index].to_ndarray(format="nv12"))


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize(("matrix", "full_range"), COLOURS)
def test_the_network_gets_the_colours_that_the_cpu_gives(gpu, pipeline, codec, matrix, full_range):
    packets = packets_of(PICTURES[:1], codec, matrix, full_range)
    ((frame, _),) = decode(gpu, packets, codec)
    rgb = PictureMaker()(decoded_on_cpu(packets, codec)[0])[..., ::-1].copy()
    windows = [Window(0, 0, 320, 182), Window(101, 33, 320, 182)]
    lane, views = pipeline.executor.device.lanes[0], [(one, Query(1)) for one in windows]
    run_views(lane, Layout.of_video(frame.format), frame_memory[frame.number].address, views)
    for slot, window in enumerate(windows):
        actual = lane.runner.stream.download(lane.runner.input[slot])
        assert np.abs(actual - to_input(window.crop(rgb), pipeline.model)).max() < 4.5 / 255


@pytest.mark.parametrize("tile", [None, 301])
def test_a_frames_boxes_are_those_of_the_same_picture(gpu, pipeline, tile):
    packets = packets_of([blob_picture((0, 2, 1), (1, 4, 3, 0.8), scale=3)])
    ((frame, _),) = decode(gpu, packets, "h264")
    picture, query = PictureMaker()(decoded_on_cpu(packets)[0]), Query(tile=tile)
    actual = pipeline.submit(frame, query).result().detections
    expected = pipeline.submit(picture, query).result().detections
    assert len(actual) == len(expected) >= 2
    assert np.sort(actual.scores) == pytest.approx(np.sort(expected.scores), abs=0.03)
    assert np.sort(actual.boxes, axis=0) == pytest.approx(np.sort(expected.boxes, axis=0), abs=1)


@pytest.mark.parametrize("codec", CODECS)
def test_a_camera_stays_on_the_gpu_when_its_size_changes(pipeline, codec):
    with (
        rtsp_server() as host,
        Publisher(f"rtsp://{host}/grows", clip(2, scale=2, codec=codec)) as publisher,
        watching(publisher.url, lambda name: pipeline) as camera,
    ):
        wait_for_track(camera, x=160)
        publisher.clip = clip(3, scale=3, codec=codec)
        wait_for_track(camera, x=336)
    assert "video_on_cpu" not in [one.kind for one in pipeline.fallbacks.so_far()]
    preview = cv2.imdecode(np.frombuffer(camera.preview(False, None).jpeg, np.uint8), 1)
    assert np.abs(preview.astype(int) - blob_picture((0, 3, 1), scale=3)).mean() < 2
