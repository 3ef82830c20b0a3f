import socket
import traceback
from contextlib import closing

import av
import numpy as np
import pytest

from yoloserve.service.errors import RequestError, TooLarge, Unsupported
from yoloserve.service.video import network, sources
from yoloserve.service.video.sources import open_source, open_upload

from .clips import frames_of, noisy, sliding, write_clip

VARIABLE = [n / 30 for n in range(30)] + [1 + n / 5 for n in range(10)]
FORMATS = [
    ("mp4", "libx264", {"movflags": "faststart"}),
    ("mov", "libx264", {"movflags": "frag_every_frame+empty_moov"}),
    ("mkv", "libx264", {}),
    ("flv", "libx264", {}),
    ("ts", "libx264", {}),
    ("avi", "mpeg4", {}),
    ("webm", "libvpx", {}),
]


def times_of(source):
    with closing(open_source(source)) as video:
        return [frame.time for frame in frames_of(video)]


def with_b_frames(stream):
    options = {"preset": "veryfast", "x264-params": "b-adapt=0:scenecut=0", "threads": "1"}
    stream.codec_context.options = options


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_each_frame_has_its_stored_time_counted_from_the_first(tmp_path, suffix):
    stored = [time + 7 for time in VARIABLE]
    path = write_clip(tmp_path / f"a.{suffix}", noisy(40), stored, prepare=with_b_frames)
    assert times_of(path) == pytest.approx(VARIABLE, abs=0.001)


@pytest.mark.parametrize(("suffix", "rate"), [("h264", 25), ("avi", 10)])
def test_frames_with_no_stored_times_follow_evenly(tmp_path, suffix, rate):
    times = times_of(write_clip(tmp_path / f"a.{suffix}", noisy(12), prepare=with_b_frames))
    assert times == pytest.approx(np.arange(12) / rate)


def test_time_goes_on_where_two_recordings_were_joined(tmp_path):
    data = write_clip(tmp_path / "a.ts", noisy(5)).read_bytes()
    assert times_of(data + data) == pytest.approx(np.arange(10) / 10)


@pytest.mark.parametrize(("suffix", "codec", "options"), FORMATS)
def test_a_cut_file_gives_its_good_frames_and_then_says_so(tmp_path, suffix, codec, options):
    path = write_clip(tmp_path / f"a.{suffix}", noisy(20), codec=codec, **options)
    with closing(open_source(path)) as video:
        whole = [frame.decoded.to_ndarray() for frame in frames_of(video)]
    assert len(whole) == 20
    with av.open(str(path)) as container:
        packet = list(container.demux(video=0))[12]
    path.write_bytes(path.read_bytes()[: packet.pos + packet.size // 2])
    good = []
    with closing(open_source(path)) as video, pytest.raises(RequestError, match="cut short"):
        good.extend(frame.decoded.to_ndarray() for frame in frames_of(video))
    assert np.array_equal(good, whole[:12])


@pytest.mark.parametrize("index", [17, 18, 19])
def test_damage_in_the_last_frames_is_reported_and_costs_no_others(tmp_path, index):
    path = write_clip(tmp_path / "a.mp4", noisy(20))
    with av.open(str(path)) as container:
        start = list(container.demux(video=0))[index].pos
    data = bytearray(path.read_bytes())
    data[start] = 0x7F  # its first unit's length
    with closing(open_source(bytes(data))) as video:
        video.stream.codec_context.thread_count = 8
        with pytest.raises(RequestError, match="19 frames were good, and 1 could not"):
            list(frames_of(video))


def test_a_stream_that_appears_late_is_passed_over(tmp_path):
    path = write_clip(tmp_path / "a.flv", sliding(100))
    sound = b"\x08\0\0\x05\0\x26\xac\0\0\0\0\x3e\0\0\0\0\0\0\0\x10"  # a tag, at 9.9 s
    assert len(times_of(path.read_bytes() + sound)) == 100


def test_an_mp4_cut_between_two_frames_says_so(tmp_path):
    path = write_clip(tmp_path / "a.mp4", noisy(10), movflags="faststart")
    with av.open(str(path)) as container:
        end = list(container.demux(video=0))[9].pos
    with pytest.raises(RequestError, match="cut short after frame 9"):
        times_of(path.read_bytes()[:end])


def test_an_mp4_without_its_index_says_so(tmp_path):
    with pytest.raises(RequestError, match="its index"):
        open_source(write_clip(tmp_path / "a.mp4", noisy(5)).read_bytes()[:9000])


@pytest.mark.parametrize("name", ["12:30 door.mp4", "100%d.mp4", "Tür@home?.MP4"])
def test_any_name_is_a_file(tmp_path, monkeypatch, name):
    write_clip(tmp_path / "a.mp4", noisy(2)).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert len(times_of(name)) == 2


def test_tags_need_not_be_utf_8(tmp_path):
    def name(stream):
        stream.metadata["title"] = stream.container.metadata["title"] = "Tuer"

    path = write_clip(tmp_path / "a.mkv", noisy(2), prepare=name)
    assert path.read_bytes().count(b"Tuer") == 2
    path.write_bytes(path.read_bytes().replace(b"Tuer", "Türe".encode("latin-1")))
    assert len(times_of(path)) == len(times_of(path.read_bytes())) == 2


def test_what_is_no_video_is_named(tmp_path):
    (tmp_path / "text.mp4").write_text("Not found")
    (tmp_path / "notes.txt").write_text("1,2,3\n" * 1000)
    with av.open(str(tmp_path / "sound.wav"), "w") as container:
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        frame.rate = 8000
        container.mux(container.add_stream("pcm_s16le", 8000).encode(frame))
    for source, kind, cause in (
        (tmp_path / "text.mp4", Unsupported, "not in a format of video"),
        (tmp_path / "sound.wav", Unsupported, "holds no video"),
        (tmp_path / "notes.txt", Unsupported, "holds no video"),
        (tmp_path / "absent.mp4", FileNotFoundError, "absent.mp4"),
        (tmp_path, ValueError, "is a folder"),
        (b"", ValueError, "empty"),
        (1.5, ValueError, "is a float"),
        (987, OSError, "webcam"),
    ):
        with pytest.raises(kind, match=cause):
            open_source(source)


@pytest.fixture
def listener():
    """A port on which nothing is ever said."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def test_an_upload_opens_no_file_and_no_address(tmp_path, listener, monkeypatch):
    clip, port = write_clip(tmp_path / "a.ts", noisy(3)), listener.getsockname()[1]
    monkeypatch.chdir(tmp_path)
    hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
    concat = "ffconcat version 1.0\nfile a.ts\n"
    for text in (hls.format(clip), hls.format(f"http://127.0.0.1:{port}/a.ts"), concat):
        with pytest.raises(Unsupported, match="playlist"):
            open_upload(text.encode(), 10**6)
    with pytest.raises(BlockingIOError):
        listener.accept()
    (tmp_path / "list").write_text(concat)
    assert len(times_of("list")) == 3  # the user's own is followed


def test_an_upload_over_a_limit_is_refused_before_decoding(tmp_path, monkeypatch):
    data = write_clip(tmp_path / "a.mkv", noisy(6)).read_bytes()
    monkeypatch.setattr(sources, "UPLOAD_FRAMES", 6)
    with closing(open_upload(data, 192 * 128)) as video:
        assert len(list(frames_of(video))) == 6
    for pixels in (192 * 128 - 1, 100):
        with pytest.raises(TooLarge, match="192 x 128"):
            open_upload(data, pixels)
    monkeypatch.setattr(sources, "UPLOAD_FRAMES", 5)
    with pytest.raises(TooLarge, match="over 5 frames"):
        open_upload(data, 10**6)


@pytest.mark.parametrize(
    ("start", "is_closed", "cause"),
    [
        ("rtsp://", True, "refused"),
        ("http://", True, "refused"),
        ("rtsp://", False, "sent no video"),
        ("rtps://", True, "starts with rtsp://"),
        ("rtsp:/", True, "no file, nor an address"),
    ],
)
def test_a_failure_to_connect_shows_no_password(
    listener, monkeypatch, capfd, caplog, start, is_closed, cause
):
    if not is_closed:
        monkeypatch.setattr(network, "WAIT_SECONDS", 0.2)
    address = f"{start}me:se#cret@127.0.0.1:{listener.getsockname()[1]}/live"
    if is_closed:
        listener.close()
    with pytest.raises((OSError, ValueError), match=cause) as raised:
        open_source(address)
    said = [*traceback.format_exception(raised.value), *capfd.readouterr(), caplog.text]
    assert "cret" not in "".join(said)


@pytest.mark.parametrize(("name", "codec"), [("a.h264", "libx264"), ("a.mjpeg", "mjpeg")])
def test_a_frame_that_grows_past_the_limit_is_not_taken_for_damage(tmp_path, name, codec):
    def as_jpeg(stream):
        stream.codec_context.pix_fmt = "yuvj420p"

    small, large = (
        write_clip(tmp_path / name, pictures, codec=codec, prepare=as_jpeg).read_bytes()
        for pictures in (noisy(9), [np.zeros((720, 1280, 3), np.uint8)] * 9)
    )
    with (
        closing(open_source(small + large, 192 * 128)) as video,
        pytest.raises(TooLarge, match="1280 x 720"),
    ):
        list(frames_of(video))
