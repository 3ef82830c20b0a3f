"""Files that are read in stretches, for a simulated GPU and for a real one."""

import zlib
from concurrent.futures import Future
from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np

from tests.support.frames import colourful
from tools.x265 import on_a_thread_of_its_own
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.service.errors import RequestError
from yoloserve.service.pipeline.gpu.frame import GpuFrame, HostFrame
from yoloserve.service.query import Query
from yoloserve.service.results import Detections, ImageResult
from yoloserve.service.video.pictures import size_of
from yoloserve.service.video.regions import parse_regions
from yoloserve.service.video.scene import Scene
from yoloserve.service.video.sources import open_source
from yoloserve.service.video.tracking import Tracking

GOP, FRAMES = 50, 260


@on_a_thread_of_its_own
def write(path, codec="h264", frames=FRAMES, size=(192, 146), first=0, prepare=None, **params):
    """No two frames are alike. `first` is the first one's pts; an MP4 hides those before 0."""
    params = {"keyint": GOP, "min-keyint": 1, "scenecut": 0, "open-gop": 0, "b-adapt": 0} | params
    library = {"h264": "x264", "hevc": "x265"}[codec]
    params |= {"log-level": "none"} if codec == "hevc" else {"threads": 1}
    listed = ":".join(f"{name}={value}" for name, value in params.items())
    wide = colourful(size[0] + frames, size[1])
    with av.open(str(path), "w") as container:
        preset = "ultrafast" if codec == "hevc" else "superfast"
        options = {"preset": preset, f"{library}-params": listed}
        stream = container.add_stream(f"lib{library}", 25, options)
        stream.width, stream.height = size
        if prepare:
            prepare(stream)
        for index in range(frames):
            picture = np.ascontiguousarray(wide[:, index : index + size[0]])
            frame = av.VideoFrame.from_ndarray(picture, format="bgr24")
            frame.pts, frame.time_base = first + index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def joined(path, *parts):
    """Recordings in MPEG-TS, one after another."""
    path.write_bytes(b"".join([write(path, **part).read_bytes() for part in parts]))
    return path


def without_first_gop(path):
    """Of H.265 with no container, in which each keyframe follows a video parameter set."""
    whole, parameters = path.read_bytes(), b"\0\0\0\x01\x40\x01"
    path.write_bytes(whole[whole.index(parameters, whole.index(b"\0\0\x01\x02\x01")) :])
    return path


def overwrite(path, index, data):
    """In the middle of that packet of an MP4 file."""
    with av.open(str(path)) as container:
        packet = list(container.demux(video=0))[index]
    whole, start = bytearray(path.read_bytes()), packet.pos + packet.size // 2
    data = data[: packet.size // 2]
    whole[start : start + len(data)] = data
    path.write_bytes(whole)
    return path


def tag_as_709(stream):
    stream.codec_context.colorspace, stream.codec_context.color_range = 1, 2


def turn(stream):
    stream.set_display_rotation(90)


def stretch_pixels(stream):
    stream.codec_context.sample_aspect_ratio = Fraction(4, 3)


# A file's suffix, how it is written, and how many of its frames NVDEC should decode.
SOUND = {
    "b-frames": ("mp4", write, 260),
    "no b-frames": ("avi", lambda path: write(path, bframes=0), 260),
    "b-frames with no times": ("avi", write, 0),
    "start codes": ("ts", write, 260),
    "no container": ("h264", write, 260),
    "short gops": ("mkv", lambda path: write(path, keyint=4), 260),
    "edit list": ("mp4", lambda path: write(path, first=-60), 160),
    "turned": ("mp4", lambda path: write(path, prepare=turn), 260),
    "other colours": ("mov", lambda path: write(path, prepare=tag_as_709), 260),
    "wide pixels": ("mp4", lambda path: write(path, prepare=stretch_pixels), 260),
    "h264's open gops": ("mp4", lambda path: write(path, **{"open-gop": 1}), 260),
    "gradual refresh": ("mp4", lambda path: write(path, bframes=0, **{"intra-refresh": 1}), 260),
    "one gop": ("mp4", lambda path: write(path, keyint=999), 260),
    "h265": ("mp4", lambda path: write(path, "hevc", 160), 160),
    "h265's open gops": ("mkv", lambda path: write(path, "hevc", 160, **{"open-gop": 1}), 160),
    "h265's short open gops": (
        "ts",
        lambda path: write(path, "hevc", 160, keyint=12, **{"open-gop": 1}),
        160,
    ),
    "h265's leading frames": (
        "hevc",
        # x265 writes them only if all GOPs have one length.
        lambda path: without_first_gop(write(path, "hevc", 160, radl=2, **{"min-keyint": GOP})),
        112,
    ),
    "size changes": (
        "ts",
        lambda path: joined(path, {"frames": 100}, {"frames": 100, "size": (320, 240)}, {}),
        360,  # FFmpeg calls the last packet before each joint corrupt
    ),
}


class Fingerprints:
    """A pipeline whose one box in each frame spells a checksum of all that the GPU is given."""

    def __init__(self, pipeline):
        self.device, self.nvdec_pool = pipeline.device, pipeline.nvdec_pool
        self.model = SimpleNamespace(input=SimpleNamespace(is_letterbox=False))
        self.fallbacks, self.on_gpu = Fallbacks("fingerprints"), []

    def submit(self, frame, query, request):
        assert isinstance(frame, GpuFrame | HostFrame)
        self.on_gpu.append(isinstance(frame, GpuFrame))
        planes = frame.download() if isinstance(frame, GpuFrame) else frame.planes
        corners = zlib.crc32(planes.tobytes() + repr(frame.format).encode()).to_bytes(4)
        found = Detections.from_rows(np.array([[0, 0.9, *corners]], np.float32))
        future = Future()
        future.set_result(ImageResult(*size_of(frame), found, {}))
        return future


def untracked(tracking):
    """Ids would make each frame's result depend on all before it."""
    for _, result in tracking.run():
        yield replace(result, detections=[found.box for found in result.detections])


def read(pipeline, path, in_one_pass=False, pictures=False):
    """Each frame's result, and then any error's text."""
    scene, results = Scene(["thing"], Query(), parse_regions(None, None, None, None, "centre")), []
    video = open_source(path)
    video.is_stored = not in_one_pass
    tracking = Tracking(pipeline, video, scene, pictures=pictures)
    try:
        results.extend(result for result in untracked(tracking))
    except RequestError as error:
        results.append(str(error))
    return results


def compare(pipeline, path, damaged=None):
    """Asserts that stretches give what one pass does. Returns that, and the pipeline's record.

    In the GOP of a `damaged` packet, FFmpeg's threads patch the pixels up differently in each run.
    """

    def told(results):
        return [
            (one.frame, one.time) if damaged and -5 < index - damaged < GOP else one
            for index, one in enumerate(results[:-1])
        ] + results[-1:]

    expected = read(Fingerprints(pipeline), path, in_one_pass=True)
    record = Fingerprints(pipeline)
    assert told(read(record, path)) == told(expected)
    return expected, record
