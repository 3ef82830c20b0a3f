import asyncio
import json
import socket
import threading
from collections import Counter
from dataclasses import replace

import httpx
import jsonschema
import pytest

from tests.service.video.clips import noisy, saved_stream, sliding, write_clip
from tests.support.frames import packets_of
from tests.support.models import blob_picture, encode
from tests.support.server import post_head, wait_until
from yoloserve.service import Detector
from yoloserve.service.errors import Busy
from yoloserve.service.http import track
from yoloserve.service.server import videos as videos_module
from yoloserve.service.server.videos import MOST_VIDEOS, Videos
from yoloserve.service.video import reader

ZONE = "yard=0,0,96,0,96,128,0,128"
PICTURE = encode(blob_picture((0, 1, 1)))


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clips") / "a.mp4", sliding(24)).read_bytes()


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    """100,000 frames, which no test waits for."""
    path = tmp_path_factory.mktemp("clips") / "a.h264"
    return write_clip(path, sliding(2) * 50).read_bytes() * 1000


def frames_of(reply):
    return [json.loads(line) for line in reply.text.splitlines()]


def is_idle(app):
    threads = [one for one in threading.enumerate() if one.name.startswith("upload")]
    return not (threads or app._replica.videos.running or app._replica.queue.images)


def test_it_gives_the_frames_of_detector_track_each_time(client, clip, blobs):
    with Detector(blobs, backend="cpu") as detector:
        results = detector.track(clip, zones=ZONE, confidence=0.5)
        expected = [result.to_json() for result in results]
    options = {"zone": ZONE, "confidence": "0.5"}
    reply = client.post("/track", params=options, content=clip)
    assert reply.headers["content-type"] == "application/x-ndjson"
    assert frames_of(reply) == expected
    assert frames_of(client.post("/track", data=options, files={"video": clip})) == expected
    assert {found["track_id"] for frame in expected for found in frame["detections"]} >= {None, 1}


@pytest.mark.parametrize("boundary", [b"--edge", b"--==STILL=="])
def test_a_saved_mjpeg_stream_is_a_video_and_no_form(client, boundary):
    data = saved_stream(sliding(6), boundary) + boundary + b"--\r\n"
    for sent in ({"content": data}, {"files": {"video": ("a.mjpg", data)}}):
        frames = frames_of(client.post("/track", **sent))
        assert [frame.get("frame") for frame in frames] == [1, 2, 3, 4, 5, 6]


def test_warnings_come_in_a_header(client, clip):
    reply = client.post("/track?lines=1&line=a=5,0,5,9&line=Süd=900,0,900,9", content=clip)
    unknown, outside = json.loads(reply.headers["x-warnings"])
    assert "did you mean line?" in unknown
    assert "'Süd' lies outside" in outside
    assert list(frames_of(reply)[0]["counts"]) == ["a", "Süd"]


def test_a_cut_file_ends_with_an_error_and_each_line_is_as_documented(client, tmp_path):
    data = write_clip(tmp_path / "a.mkv", sliding(24) + noisy(12)).read_bytes()
    *frames, last = frames_of(client.post(f"/track?zone={ZONE}", content=data[: len(data) // 2]))
    assert f"cut short after frame {len(frames)}," in last["error"]
    assert any(frame["events"] for frame in frames)
    document = client.get("/openapi.json").json()
    replies = document["paths"]["/track"]["post"]["responses"]
    schema = replies["200"]["content"]["application/x-ndjson"]["schema"]
    for line in (*frames, last):
        jsonschema.validate(line, schema | {"components": document["components"]})
    assert frames[0].keys() <= document["components"]["schemas"]["Frame"]["properties"].keys()


@pytest.mark.parametrize(
    ("query", "body", "status", "cause"),
    [
        ("", b"", 400, "empty"),
        ("", b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n", 415, "playlist"),
        ("", b"ffconcat version 1.0\nfile a.mp4\n", 415, "playlist"),
        ("", b'{"url": "a.mp4"}', 400, "send one video"),
        ("line=1,2,3,4", None, 422, "has no name"),
        ("tile=32&overlap=0.9", None, 422, "tiles"),
        ("model=none", None, 404, "no model"),
    ],
)
def test_a_fault_gets_its_status_before_anything_is_streamed(
    app, client, clip, query, body, status, cause
):
    reply = client.post(f"/track?{query}", content=clip if body is None else body)
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True)
    wait_until(lambda: is_idle(app))


def test_videos_are_limited_in_number_and_in_bytes(app, client, clip, monkeypatch):
    videos = Videos(largest=len(clip))
    monkeypatch.setattr(app._replica, "videos", videos)
    with videos.admit(len(clip) + 1):
        assert client.post("/track", content=clip).status_code == 429
        assert client.post("/detect", content=PICTURE).status_code == 200
    assert client.post("/track", content=clip).status_code == 200
    held = [videos.admit(1) for _ in range(MOST_VIDEOS + 1)]
    for place in held[:-1]:
        place.__enter__()
    with pytest.raises(Busy):
        held[-1].__enter__()


async def start_video(app, data):
    """Posts it, and reads only the first line. Returns the status, and the request's task."""
    scope = {"type": "http", "method": "POST", "path": "/track", "query_string": b"", "headers": []}
    incoming, sent = asyncio.Queue(), asyncio.Queue(1)
    incoming.put_nowait({"type": "http.request", "body": data})
    request = asyncio.create_task(app(scope, incoming.get, sent.put))
    return (await sent.get())["status"], request


def test_eight_videos_share_the_frames_that_one_keeps_ahead_for_a_gpu(app_with, monkeypatch):
    app, frames = app_with(max_queue=256), Counter()
    pipeline = app._replica.models.pipeline(None)
    monkeypatch.setattr(pipeline, "device", replace(pipeline.device, images_ahead=128))
    data = saved_stream(sliding(2)) * 100

    def submit(image, query, request, submit=pipeline.submit):
        frames[request] += 1
        return submit(image, query, request)

    async def exchange():
        videos = [await start_video(app, data) for _ in range(9)]
        assert [status for status, _ in videos] == [200] * 8 + [429]
        for share, submitted in zip(range(1, 9), frames.values(), strict=True):
            assert 0 <= submitted - 128 // share <= 1  # one more, once the first line is sent
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            photos = [client.post("http://localhost/detect", content=PICTURE) for _ in range(200)]
            assert {reply.status_code for reply in await asyncio.gather(*photos)} == {200}

    monkeypatch.setattr(pipeline, "submit", submit)
    asyncio.run(exchange())
    wait_until(lambda: is_idle(app))


def test_a_video_that_a_stopping_replica_cannot_finish_ends_with_an_error(
    app_with, endless, monkeypatch
):
    monkeypatch.setattr(videos_module, "DRAIN_SECONDS", 0)
    app = app_with()
    scope = {"type": "http", "method": "POST", "path": "/track", "query_string": b"", "headers": []}

    async def exchange():
        incoming, sent = asyncio.Queue(), asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": endless})
        stopping = app._replica.videos.end_before_stop(lambda: sent.qsize() > 3)
        await asyncio.gather(app(scope, incoming.get, sent.put), stopping)
        return [sent.get_nowait() for _ in range(sent.qsize())]

    start, *frames, last = asyncio.run(exchange())
    assert (start["status"], json.loads(frames[-1]["body"])["frame"]) == (200, len(frames))
    assert "send it again" in json.loads(last["body"])["error"]


@pytest.mark.parametrize("hangs_up", [True, False])
def test_the_work_ends_when_the_client_hangs_up_or_stalls(app, endless, monkeypatch, hangs_up):
    monkeypatch.setattr(track, "STALLED_SECONDS", 600 if hangs_up else 0.05)
    scope = {"type": "http", "method": "POST", "path": "/track", "query_string": b"", "headers": []}
    sent = []

    async def exchange():
        incoming = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": endless})

        async def send(message):
            sent.append(message)
            if len(sent) == 5 and hangs_up:
                incoming.put_nowait({"type": "http.disconnect"})
            elif len(sent) == 5:
                await asyncio.Event().wait()

        await asyncio.wait_for(app(scope, incoming.get, send), 120)

    asyncio.run(exchange())
    assert 5 <= len(sent) <= 6
    wait_until(lambda: is_idle(app))


@pytest.mark.parametrize("is_cancelled", [True, False])  # as Ray does on a hang-up
def test_a_hang_up_ends_a_video_that_gives_no_frame(app, monkeypatch, is_cancelled):
    keyframe, *others = map(bytes, packets_of([blob_picture((0, 1, 1))] * 10))
    data = keyframe.partition(b"\0\0\x01\x65")[0] + b"".join(others) * 100
    scope = {"type": "http", "method": "POST", "path": "/track", "query_string": b"", "headers": []}
    decode, decoded, go_on = reader.decode_within, [], threading.Event()

    def decode_slowly(*arguments):
        decoded.append(None)
        go_on.wait(60)
        return decode(*arguments)

    async def exchange():
        incoming = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": data})
        request = asyncio.create_task(app(scope, incoming.get, asyncio.Queue().put))
        await asyncio.to_thread(wait_until, lambda: decoded)
        if is_cancelled:
            request.cancel()
        else:
            incoming.put_nowait({"type": "http.disconnect"})
        await asyncio.wait([request])

    monkeypatch.setattr(reader, "decode_within", decode_slowly)
    asyncio.run(exchange())
    running = app._replica.videos.running
    go_on.set()
    wait_until(lambda: is_idle(app))
    assert running == 1  # it keeps its place for as long as it decodes
    assert len(decoded) == 1


def test_through_the_proxy_it_streams_shares_the_model_and_stops(server, endless):
    def queued():
        lines = server.client.get("/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith("yoloserve_queue_"))

    with socket.create_connection(("127.0.0.1", server.port), timeout=120) as connection:
        connection.sendall(post_head(len(endless), "/track") + endless)
        with connection.makefile("rb") as reply:
            assert b"200" in reply.readline()
            assert any(b'"frame":3,' in line for line in reply)
            assert server.client.post("/detect", content=PICTURE).status_code == 200
            wait_until(queued)
    wait_until(lambda: not queued(), 30)


def test_the_key_and_the_limit_on_size_hold(keyed_server, clip):
    post, key = keyed_server.client.post, {"Authorization": f"Bearer {keyed_server.key}"}
    assert post("/track", content=clip).status_code == 401
    assert len(frames_of(post("/track", content=clip, headers=key))) == 24
    assert post("/track", content=clip + bytes(2 << 20), headers=key).status_code == 413


def test_feet_classes_and_masks(client, tmp_path):
    picture = blob_picture((0, 0, 1), (1, 2, 1), (0, 4, 1), (0, 4, 3))
    options = {
        "zone": "floor=0,58,192,58,192,70,0,70:classes=red",
        "anchor": "feet",
        "mask": "a=128,0,192,0,192,64,128,64",
        "privacy_mask": "b=0,96,192,96,192,128,0,128",
    }
    clip = write_clip(tmp_path / "a.mp4", [picture] * 4).read_bytes()
    last = frames_of(client.post("/track", params=options, content=clip))[-1]
    assert sorted(one["label"] for one in last["detections"]) == ["green", "red"]
    assert last["counts_by_class"] == {"floor": {"red": {"inside": 1}}}
    reply = client.post("/track", params={"zone": f"{ZONE}:classes=cat"}, content=clip)
    assert (reply.status_code, "'cat' is neither" in reply.text) == (422, True)
