"""A file on a GPU gives the results of one pass, with FFmpeg in NVDEC's place."""

import ctypes
import threading

import av
import numpy as np
import pytest

from tests.service.video.cameras.support import pipeline_of, write_wide_model
from tests.support import simulated_gpu
from yoloserve.plugins.errors import OutOfGpuMemory
from yoloserve.service.pipeline.gpu import complaints, nvdec
from yoloserve.service.pipeline.gpu.frame import frame_memory
from yoloserve.service.query import Query
from yoloserve.service.video import inspection, stretches
from yoloserve.service.video.regions import parse_regions
from yoloserve.service.video.scene import Scene
from yoloserve.service.video.sources import open_source
from yoloserve.service.video.tracking import Tracking

from .clips import sliding, write_clip
from .stretched import FRAMES, SOUND, Fingerprints, compare, overwrite, read, write

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        simulated_gpu.simulate_gpu(monkeypatch)
        with pipeline_of(write_wide_model(tmp_path_factory.mktemp("wide")), "auto") as opened:
            yield opened


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return write(tmp_path_factory.mktemp("sound") / "sound.mp4")


@pytest.fixture
def copy(sound, tmp_path):
    (tmp_path / "a.mp4").write_bytes(sound.read_bytes())
    return tmp_path / "a.mp4"


def reasons(record):
    return [one.reason for one in record.fallbacks.so_far()]


@pytest.mark.parametrize("case", SOUND)
def test_a_sound_file(pipeline, tmp_path, case):
    suffix, make, on_gpu = SOUND[case]
    results, record = compare(pipeline, make(tmp_path / f"a.{suffix}"))
    assert not isinstance(results[-1], str)
    assert on_gpu <= sum(record.on_gpu) <= on_gpu * 1.1


@pytest.mark.parametrize("packet", [50, 100, 101, 150, 200])
def test_damage_inside_a_frame_is_reported(pipeline, copy, packet):
    results, record = compare(pipeline, overwrite(copy, packet, b"\xff\x01" * 200), packet)
    assert "is damaged" in results[-1]
    assert any(record.on_gpu)


@pytest.mark.parametrize("packet", [47, 99, 150, 197, 198])
def test_damage_among_open_gops(pipeline, tmp_path, packet):
    path = write(tmp_path / "a.mp4", "hevc", **{"open-gop": 1})
    with av.open(str(path)) as container:
        start = list(container.demux(video=0))[packet].pos
    data = bytearray(path.read_bytes())
    data[start] = 0x7F  # its first unit's length
    path.write_bytes(data)
    assert "is damaged" in compare(pipeline, path, packet)[0][-1]


def test_a_cut_file_is_reported(pipeline, tmp_path):
    path = write(tmp_path / "a.mkv")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    results, record = compare(pipeline, path)
    assert "cut short after frame" in results[-1]
    assert any(record.on_gpu)


def test_nvdec_gets_no_stretch_that_lacks_a_frame(pipeline, tmp_path):
    whole, path = write(tmp_path / "a.h264", bframes=0), tmp_path / "b.h264"
    with av.open(str(whole)) as container:
        packets = list(map(bytes, container.demux(video=0)))
    path.write_bytes(b"".join(packets[:220] + packets[221:]))
    assert sum(compare(pipeline, path)[1].on_gpu) == 210


def test_a_gop_that_is_too_long_to_hold_is_read_in_pieces(pipeline, tmp_path, monkeypatch):
    monkeypatch.setattr(stretches, "MOST_PACKETS", 60)
    _, record = compare(pipeline, write(tmp_path / "a.mp4", keyint=130, frames=310))
    assert sum(record.on_gpu) == 50
    assert "no keyframes at which it can be cut" in reasons(record)[0]


@pytest.fixture
def inspected(monkeypatch):
    """The pts of each packet that FFmpeg reads for NVDEC's sake."""

    def decode(max_pixels, name, decoder, packet):
        if packet is not None:
            times.append(packet.pts)
        return usual(max_pixels, name, decoder, packet)

    times, usual = [], inspection.decode_within
    monkeypatch.setattr(inspection, "decode_within", decode)
    return times


def test_each_frame_is_inspected_once(pipeline, sound, inspected):
    read(Fingerprints(pipeline), sound)
    assert len(inspected) == len(set(inspected)) == FRAMES


def test_frames_whose_pictures_are_wanted_are_decoded_once(pipeline, sound, inspected):
    read(record := Fingerprints(pipeline), sound, pictures=True)
    assert record.on_gpu == [False] * FRAMES
    assert not inspected


def test_only_complaints_are_kept_from_standard_output(capfd):
    libc = ctypes.CDLL(None)
    with complaints.dropped():
        libc.printf(b"one\n")
        simulated_gpu.NvVideoDecoder("h264").complain()
    with complaints.dropped():
        libc.printf(b"two\n")
    libc.printf(b"three\n")
    libc.fflush(None)
    assert capfd.readouterr().out == "one\ntwo\nthree\n"


def test_a_stray_time_stays_with_its_frame(pipeline, tmp_path):
    with (
        av.open(str(write(tmp_path / "a.ts"))) as source,
        av.open(tmp_path / "b.ts", "w") as target,
    ):
        stream = target.add_stream_from_template(source.streams.video[0])
        for index, packet in enumerate(list(source.demux())[:-1]):
            packet.pts += 900_000 * (index == 120)
            packet.stream = stream
            target.mux(packet)
    results, record = compare(pipeline, tmp_path / "b.ts")
    assert [one.time for one in results] == pytest.approx(np.arange(FRAMES) / 25)
    assert all(record.on_gpu)


def spoil(frames):
    for frame in frames:
        ctypes.memset(frame.GetPtrToPlane(0), 7, 9)
    return frames


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (spoil, "other pixels"),
        (lambda frames: [one for one in frames if one.getPTS() != 400], "49 frames for 50"),
        (lambda frames: [1 / 0 for one in frames if one.getPTS() == 400] or frames, "has failed"),
    ],
)
def test_the_cpu_takes_over_from_a_faulty_nvdec(
    pipeline, sound, monkeypatch, inspected, fault, cause
):
    decode = simulated_gpu.NvVideoDecoder.Decode
    monkeypatch.setattr(simulated_gpu.NvVideoDecoder, "Decode", lambda *a: fault(decode(*a)))
    results, record = compare(pipeline, sound)
    assert len(results) == FRAMES
    assert cause in reasons(record)[0]
    assert len(inspected) == len(set(inspected))


def test_the_cpu_decodes_where_nvdec_is_missing(pipeline, sound, monkeypatch):
    def library():
        raise nvdec.NvDecError("PyNvVideoCodec is not installed")

    pipeline.nvdec_pool.close()
    monkeypatch.setattr(nvdec, "library", library)
    assert reasons(compare(pipeline, sound)[1]) == [
        f"the CPU decodes {sound}, as PyNvVideoCodec is not installed"
    ]


def test_frames_do_not_wait_in_the_gpus_memory(pipeline, sound):
    class Counting(Fingerprints):
        def submit(self, *arguments, **options):
            held.append(len(frame_memory))
            return super().submit(*arguments, **options)

    held = []
    read(Counting(pipeline), sound)
    assert 0 < max(held) < 150
    assert not frame_memory


def new_scene(pipeline):
    regions = parse_regions("door=96,0,96,128", None, None, None, "centre")
    return Scene(pipeline.model.labels, Query(), regions)


def test_planes_for_which_the_gpu_lacks_memory_go_as_a_picture(pipeline, tmp_path, monkeypatch):
    def upload(address, size):
        if size == 192 * 128 * 3 // 2:
            raise OutOfGpuMemory("full")
        return usual(address, size)

    usual, path = pipeline.executor.device.upload, write_clip(tmp_path / "a.mp4", sliding(1))
    monkeypatch.setattr(pipeline.executor.device, "upload", upload)
    video = open_source(path)
    video.is_stored = False
    ((_, result),) = Tracking(pipeline, video, new_scene(pipeline)).run()
    assert [found.label for found in result.detections] == ["red"]


def test_an_early_end_leaves_no_thread(pipeline, sound):
    tracked = Tracking(Fingerprints(pipeline), open_source(sound), new_scene(pipeline)).run()
    next(tracked)
    tracked.close()
    assert not [one for one in threading.enumerate() if one.name.startswith("stretch")]


def test_the_network_finds_the_same_from_both_decoders(pipeline, tmp_path):
    def prepare(stream):
        stream.set_display_rotation(180)
        stream.codec_context.gop_size = 48

    path = write_clip(tmp_path / "a.mp4", sliding(60), prepare=prepare)
    plain, shown = (
        list(Tracking(pipeline, open_source(path), new_scene(pipeline), pictures=pictures).run())
        for pictures in (False, True)
    )
    assert [result for _, result in plain] == [result for _, result in shown]
    assert plain[-1][1].counts == {"door": {"in": 1, "out": 0}}
    assert np.abs(shown[0][0]().astype(int) - sliding(60)[0][::-1, ::-1]).mean() < 2
    assert not pipeline.fallbacks.so_far()
