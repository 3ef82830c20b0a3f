"""When NVDEC decodes and when the CPU, with FFmpeg in NVDEC's place. tests/gpu has NVDEC."""

import itertools
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from tests.support.frames import COLOURS, colourful, host_frame, packets_of
from tests.support.models import blob_picture
from tests.support.server import wait_until
from tools.cameras.rtsp import Publisher
from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.service.errors import TooLarge
from yoloserve.service.pipeline.gpu.frame import FrameFormat, GpuFrame
from yoloserve.service.pipeline.gpu.nvdec import NvDecError, library
from yoloserve.service.video.cameras import hardware, stream
from yoloserve.service.video.pictures import as_array

from .support import LINE, clip, config_of, mjpeg_camera, wait_for_track

ROOT = Path(__file__).parents[4]
PICTURES = [np.roll(colourful(), 2 * index, axis=1) for index in range(6)]


@pytest.fixture
def nvdec():
    """`opened` lists the decoders. `spoil` may change the frames of each packet, or raise."""

    class StandIn:
        def __init__(self, codec, format, reorders):
            self.format, self.reorders, self.is_closed = format, reorders, False
            self.codec = av.CodecContext.create(codec, "r")
            self.codec.thread_count = 1
            state.opened.append(self)

        def decode(self, data, milliseconds):
            packet = av.Packet(data)
            packet.pts = milliseconds
            frames = self.codec.decode(packet)
            return state.spoil([(host_frame(one, self.format), one.pts) for one in frames])

        def close(self):
            self.is_closed = True

    state = SimpleNamespace(open_video=StandIn, opened=[], spoil=lambda frames: frames)
    return state


@pytest.fixture
def as_if_on_gpu(pipeline, nvdec):
    """The CPU's pipeline. `places` notes where each frame that it is given lies."""

    def submit(picture, query, request):
        posing.places.append("GPU" if isinstance(picture, GpuFrame) else "CPU")
        return pipeline.submit(as_array(picture), query)

    posing = SimpleNamespace(
        submit=submit,
        open_video=nvdec.open_video,
        places=[],
        model=pipeline.model,
        device=SimpleNamespace(preprocess="gpu", is_gpu=True),
        fallbacks=Fallbacks("wide"),
    )
    return posing


def decode(nvdec, packets, codec="h264", announced=None, **options):
    context = SimpleNamespace(name=codec, extradata=announced)
    decoder = hardware.HardwareDecoder(
        nvdec.open_video, config_of("rtsp://127.0.0.1/", **options), context
    )
    return [found for now, packet in enumerate(packets) for found in decoder.decode(packet, now)]


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_decoder_is_opened_for_each_format_and_no_more(nvdec, codec):
    packets = [
        packet
        for matrix, full_range in COLOURS
        for packet in packets_of(PICTURES, codec, matrix, full_range, keyint=2)
    ]
    frames = decode(nvdec, packets + packets_of([colourful(640, 360)], codec), codec)
    formats = [FrameFormat(320, 182, *one) for one in COLOURS] + [FrameFormat(640, 360, 6, False)]
    assert [one.format for one in nvdec.opened] == formats
    assert [one.is_closed for one in nvdec.opened] == [True] * len(COLOURS) + [False]
    assert [frame.stamp for frame in frames] == [0, 0.1, 0.2, 0.3, 0.4, 0.5] * len(COLOURS) + [0]
    assert not any(one.reorders for one in nvdec.opened)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_frame_that_b_frames_hold_back_keeps_its_time_of_arrival(nvdec, codec):
    arrivals = [
        frame.arrived for frame in decode(nvdec, packets_of(PICTURES, codec, bframes=2), codec)
    ]
    assert arrivals[0] == 0 < arrivals[-1]
    assert arrivals == sorted(arrivals)
    assert [one.reorders for one in nvdec.opened] == [True]


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("is_marked_as_keyframe", [True, False])
def test_nvdec_never_gets_a_frame_over_the_limit(nvdec, codec, is_marked_as_keyframe):
    (large,) = packets_of([colourful(1280, 720)], codec)
    large.is_keyframe = is_marked_as_keyframe
    with pytest.raises(TooLarge, match="1280 x 720"):
        decode(nvdec, [*packets_of(PICTURES, codec), large], codec, max_megapixels=0.06)
    assert [(one.format.width, one.codec.width) for one in nvdec.opened] == [(320, 320)]


def test_parameters_may_be_announced_and_not_sent(nvdec):
    first, *rest = packets_of(PICTURES)
    announced, start, data = bytes(first).partition(b"\0\0\x01\x65")
    keyframe = av.Packet(start + data)
    keyframe.is_keyframe = True
    assert len(decode(nvdec, [keyframe, *rest, first], announced=announced)) == len(PICTURES) + 1
    assert len(nvdec.opened) == 1
    with pytest.raises(NvDecError, match="no whole picture"):
        decode(nvdec, [keyframe])


@pytest.mark.parametrize(
    ("encoding", "options", "cause"),
    [
        ({"pixels": "yuv444p"}, {}, "its pixels are yuv444p"),
        ({"pixels": "yuv420p10le"}, {}, "its pixels are yuv420p10le"),
        ({"colormatrix": "smpte240m"}, {}, "its colours are not"),
        ({"interlaced": 1}, {}, "interlaced"),
        ({}, {"transport": "udp"}, "UDP loses packets"),
    ],
)
def test_what_the_kernel_would_get_wrong_is_left_to_the_cpu(nvdec, encoding, options, cause):
    with pytest.raises(NvDecError, match=cause):
        decode(nvdec, packets_of([colourful(320, 192)], **encoding), **options)


def test_a_decoder_that_gives_wrong_pixels_or_none_is_found_out(nvdec):
    def swap_cb_and_cr(frames):
        chroma = frames[0][0].download()[182:].reshape(-1, 2)
        chroma[:] = chroma[:, ::-1].copy()
        return frames

    for nvdec.spoil, cause in ((swap_cb_and_cr, "other pixels"), (lambda frames: [], "no frame")):
        with pytest.raises(NvDecError, match=cause):
            decode(nvdec, packets_of(PICTURES * 8))


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_camera_stays_on_the_gpu_when_its_size_changes(watch, host, nvdec, as_if_on_gpu, codec):
    with Publisher(f"rtsp://{host}/{codec}", clip(2, codec=codec)) as publisher:
        camera = watch(publisher.url, lambda name: as_if_on_gpu, lines=LINE)
        wait_for_track(camera, x=80)
        publisher.clip = clip(3, scale=2, codec=codec)
        wait_for_track(camera, x=224)
        camera.stop()
        wait_until(lambda: nvdec.opened[-1].is_closed)
    assert set(as_if_on_gpu.places) == {"GPU"}
    assert as_if_on_gpu.fallbacks.so_far() == []
    preview = cv2.imdecode(np.frombuffer(camera.preview(False, None).jpeg, np.uint8), 1)
    assert np.abs(preview.astype(int) - blob_picture((0, 3, 1), scale=2)).mean() < 2


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_the_cpu_takes_over_at_the_next_keyframe(watch, host, nvdec, as_if_on_gpu, codec):
    def fail_at_the_third(frames):
        if next(packets) == 2:
            raise NvDecError("it is on fire")
        return frames

    nvdec.spoil, packets = fail_at_the_third, iter(range(3))
    with Publisher(f"rtsp://{host}/fails-{codec}", clip(2, codec=codec)) as publisher:
        camera = watch(publisher.url, lambda name: as_if_on_gpu)
        wait_until(lambda: len(camera.results) >= 5)
    assert as_if_on_gpu.places[:3] == ["GPU", "GPU", "CPU"]
    assert all([one.label for one in result.detections] == ["red"] for result in camera.results)
    assert camera.status.dropped >= 3
    (fallback,) = as_if_on_gpu.fallbacks.so_far()
    assert (fallback.kind, fallback.count) == ("video_on_cpu", 1)
    assert "camera cam, as it is on fire" in fallback.reason
    assert nvdec.opened[0].is_closed


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_nvdec_is_tried_twice_more(watch, host, nvdec, as_if_on_gpu, monkeypatch, codec):
    def fail_at_each_third(frames):
        if next(packets) == 2:
            raise NvDecError("it is on fire")
        return frames

    monkeypatch.setattr(stream, "RETRY_SECONDS", 1)
    nvdec.spoil, packets = fail_at_each_third, itertools.cycle(range(3))
    with Publisher(f"rtsp://{host}/again-{codec}", clip(2, codec=codec)) as publisher:
        camera = watch(publisher.url, lambda name: as_if_on_gpu)
        wait_until(lambda: len(nvdec.opened) == 3)
        before = len(camera.results)
        wait_until(lambda: len(camera.results) > before + 25)
    assert len(nvdec.opened) == 3
    assert as_if_on_gpu.places[-1] == "CPU"
    assert all([one.label for one in result.detections] == ["red"] for result in camera.results)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("preprocess", ["gpu", "opencv"])
def test_frames_that_follow_a_lost_one_are_dropped(
    watch, host, nvdec, as_if_on_gpu, codec, preprocess
):
    played = clip(1, 4, 4, codec=codec, keyframe_every=15)
    del played.packets[5]  # in which the square moves, so that the next would show it where it was
    as_if_on_gpu.device.preprocess = preprocess
    with Publisher(f"rtsp://{host}/lost-{codec}-{preprocess}", played) as publisher:
        camera = watch(publisher.url, lambda name: as_if_on_gpu)
        wait_until(lambda: len(camera.results) > 5)
    assert camera.results[5].frame >= 15


def test_python_does_not_end_under_a_cameras_thread():
    script = """
import atexit, threading
from tests.service.video.cameras.support import Camera, Status, config_of
atexit.register(lambda: print([one.name for one in threading.enumerate()]))
Camera(config_of("/dev/null"), None, None, Status())
"""
    left = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT)
    assert "MainThread" in left
    assert "camera-cam" not in left


def test_mjpeg_and_a_machine_without_nvdec_are_reported(watch, host, as_if_on_gpu):
    if choose_backend("auto").gpus:
        pytest.skip("this machine may have NVDEC")
    as_if_on_gpu.open_video = lambda *format: library()  # a real decoder's first step
    with Publisher(f"rtsp://{host}/none", clip(2)) as publisher:
        wait_for_track(watch(publisher.url, lambda name: as_if_on_gpu), x=80)
    with mjpeg_camera(blob_picture((0, 2, 1))) as source:
        wait_for_track(watch(source.url, lambda name: as_if_on_gpu), x=80)
    (fallback,) = as_if_on_gpu.fallbacks.so_far()
    assert fallback.count >= 2
    assert "video libraries are missing" in fallback.reason or "not installed" in fallback.reason


def test_a_model_that_moves_to_the_cpu_gets_arrays(watch, host, nvdec, as_if_on_gpu):
    with Publisher(f"rtsp://{host}/moves", clip(2)) as publisher:
        camera = watch(publisher.url, lambda name: as_if_on_gpu)
        wait_for_track(camera, x=80)
        as_if_on_gpu.device.preprocess = "opencv"
        wait_until(lambda: "CPU" in as_if_on_gpu.places)
    assert as_if_on_gpu.places[0] == "GPU"
