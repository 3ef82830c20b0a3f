"""One camera in this process, against real RTSP and HTTP servers."""

import logging
import socket
import time
from concurrent.futures import Future
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from tests.support.models import blob_picture, encode
from tests.support.server import wait_until
from tools.cameras.rtsp import USER, Publisher
from yoloserve.service.errors import NotFound
from yoloserve.service.query import Query
from yoloserve.service.ray.local import reserve_ports
from yoloserve.service.video.cameras.backlog import Backlog
from yoloserve.service.video.cameras.rate import RateLimit
from yoloserve.service.video.changes import Changes

from .support import (
    ENCODED,
    LINE,
    PASSWORD,
    clip,
    mjpeg_camera,
    pipeline_of,
    wait_for_track,
    write_wide_model,
)

LEFT, RIGHT = blob_picture((0, 2, 1)), blob_picture((0, 3, 1))


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_joined_between_keyframes_it_reports_only_whole_pictures(watch, host, codec):
    played = clip(2, 2, 2, 2, codec=codec, keyframe_every=20)
    with Publisher(f"rtsp://{host}/{codec}", played) as publisher:
        wait_until(lambda: publisher.sent % 20 in range(2, 10))
        camera = watch(publisher.url)
        wait_until(lambda: len(camera.results) >= 5)
        status = camera.status
    assert (status.state, status.error, status.size) == ("live", None, (192, 128))
    for result in camera.results:
        assert [one.label for one in result.detections] == ["red"]
        assert time.time() - 300 < result.time < time.time()
    numbers = [result.frame for result in camera.results]
    assert numbers == sorted(set(numbers))


def test_a_frames_boxes_are_those_of_the_same_picture(watch, pipeline):
    picture = blob_picture((0, 2, 1), (1, 4, 3, 0.8), (2, 0, 0), scale=2)
    with mjpeg_camera(picture) as source:
        camera = watch(source.url, classes="red, green")
        wait_until(lambda: camera.results)
    alone = pipeline.submit(encode(picture, ".jpg"), Query(classes=(0, 1))).result()
    expected = alone.to_result(pipeline.model.labels).detections
    found = camera.results[0].detections
    assert [(one.label, one.box) for one in found] == [(one.label, one.box) for one in expected]
    assert len(found) == 2
    for one, other in zip(found, expected, strict=True):
        assert one.confidence == pytest.approx(other.confidence, abs=0.02)


@pytest.mark.parametrize("password", [ENCODED, PASSWORD])
def test_a_password_connects_encoded_or_raw(watch, host, password):
    with Publisher(f"rtsp://{host}/locked/{len(password)}", clip(2)):
        camera = watch(f"rtsp://{USER}:{password}@{host}/locked/{len(password)}")
        wait_until(lambda: camera.status.state == "live")


def test_each_fault_has_its_cause_and_no_password_shows(watch, host, caplog, capfd, monkeypatch):
    monkeypatch.setattr(logging.getLogger("yoloserve"), "propagate", True)
    login, closed = f"{USER}:hunter2", f"127.0.0.1:{reserve_ports(1)[0]}"
    with Publisher(f"rtsp://{host}/locked/yard", clip(2)), mjpeg_camera(LEFT) as web:
        causes = {
            f"rtsp://{login}@{host}/locked/yard": "refuses the user or the password",
            f"rtsp://{host}/absent?password=hunter2": "no stream at that path",
            f"rtsp://{login}@{closed}/": "Connection refused",
            f"http://{login}@{closed}/": "Connection refused",
            "/dev/null": "cannot open the webcam /dev/null",
        }
        cameras = [watch(url) for url in causes]
        cameras.append(watch(web.url, classes="unicorn"))
        cameras.append(watch(f"rtsp://{USER}:{ENCODED}@{host}/locked/yard", transport="udp"))
        wait_until(lambda: all(camera.status.state == "down" for camera in cameras))
        statuses = [camera.status for camera in cameras]
    expected = [*causes.values(), "'unicorn' is neither", "does not offer the transport udp"]
    for status, cause in zip(statuses, expected, strict=True):
        assert cause in status.error
        assert "hunter2" not in repr(status)
    assert "refuses the user" in caplog.text
    assert "hunter2" not in caplog.text + "".join(capfd.readouterr())


def test_cameras_that_send_nothing_or_freeze_are_down_and_others_go_on(watch, host):
    with (
        Publisher(f"rtsp://{host}/freezes", clip(2)) as publisher,
        socket.create_server(("127.0.0.1", 0)) as mute,
        mjpeg_camera() as mute_web,
        mjpeg_camera(LEFT) as web,
    ):
        frozen, healthy = watch(publisher.url), watch(web.url)
        silent = [watch(f"rtsp://127.0.0.1:{mute.getsockname()[1]}/"), watch(mute_web.url)]
        wait_until(lambda: frozen.status.state == healthy.status.state == "live")
        publisher.is_frozen, before = True, healthy.status.frames
        wait_until(lambda: all(camera.status.state == "down" for camera in [frozen, *silent]))
        for camera in (frozen, *silent):
            assert "for 10 s" in camera.status.error
            assert camera.status.fps == 0
        assert healthy.status.state == "live"
        assert healthy.status.frames > before
        wait_until(lambda: "no video" in frozen.status.error)  # it has given the connection up
        publisher.is_frozen = False
        wait_until(lambda: frozen.status.state == "live")


def test_lines_keep_their_place_when_the_size_changes_in_mid_stream(watch, host):
    with Publisher(f"rtsp://{host}/grows", clip(2)) as publisher:
        camera = watch(publisher.url, lines=LINE)
        wait_for_track(camera, x=80)
        publisher.clip = clip(2, scale=2)
        wait_for_track(camera, x=160)  # past the line's x, but not past its place
        assert camera.status.size == (384, 256)
        assert camera.status.counts == {"door": {"in": 0, "out": 0}}
        publisher.clip = clip(3, scale=2)
        wait_until(lambda: camera.status.counts == {"door": {"in": 0, "out": 1}})


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("scale", [2, 6])  # within the room that FFmpeg needs for padding, and past
def test_a_camera_is_down_while_its_picture_is_over_the_limit(watch, host, codec, scale):
    small, large = clip(2, codec=codec), clip(2, scale=scale, codec=codec)
    with Publisher(f"rtsp://{host}/over-{codec}-{scale}", small) as publisher:
        camera = watch(publisher.url, max_megapixels=192 * 128 / 1e6)
        wait_until(lambda: camera.status.state == "live")
        publisher.clip = large
        error = wait_until(lambda: camera.status.error)
        publisher.clip = small
        wait_until(lambda: camera.status.state == "live")
    assert f"is {192 * scale} x {128 * scale} pixels" in error
    assert "--max-megapixels" in error
    assert {result.width for result in camera.results} == {192}


def test_an_mjpeg_camera_over_the_limit_is_down_from_the_start(watch):
    with mjpeg_camera(blob_picture(scale=6)) as source:
        camera = watch(source.url, max_megapixels=0.1)
        assert "is 1152 x 768 pixels" in wait_until(lambda: camera.status.error)
    assert camera.results == []


def test_a_camera_may_come_late_go_and_return_at_another_size(watch):
    port = int(reserve_ports(1)[0])
    camera = watch(f"http://127.0.0.1:{port}/", lines=LINE)
    wait_until(lambda: camera.status.state == "down")
    with mjpeg_camera(LEFT, port=port) as source:
        wait_for_track(camera, x=80)
        source.picture = RIGHT
        wait_until(lambda: camera.status.counts["door"]["out"] == 1)
    wait_until(lambda: camera.status.state == "down")
    with mjpeg_camera(blob_picture((0, 3, 1), scale=3), port=port) as source:
        wait_for_track(camera, x=336)
        source.picture = blob_picture((0, 2, 1), scale=3)
        wait_until(lambda: camera.status.counts == {"door": {"in": 1, "out": 1}})
    assert (camera.results[-1].width, camera.results[-1].height) == (576, 384)


def test_a_camera_that_is_down_has_nobody_in_its_zones(watch):
    with mjpeg_camera(LEFT) as source:
        camera = watch(source.url, zones={"yard": [0, 0, 192, 0, 192, 128, 0, 128]})
        wait_until(lambda: camera.status.counts == {"yard": {"inside": 1}})
    wait_until(lambda: camera.status.state == "down")
    assert camera.status.counts == {"yard": {"inside": 0}}


def test_tracks_end_when_frames_stop_though_the_connection_stays(watch, monkeypatch):
    with mjpeg_camera(LEFT) as source:
        camera = watch(source.url, zones={"yard": [0, 0, 192, 0, 192, 128, 0, 128]})
        wait_until(lambda: camera.status.counts == {"yard": {"inside": 1}})
        viewers = source.viewers.copy()
        monkeypatch.setattr("yoloserve.service.video.cameras.config.WAIT_SECONDS", 0.2)
        monkeypatch.setattr(RateLimit, "admits", lambda *_: False)
        wait_until(lambda: any(e.kind == "exit" for one in camera.results for e in one.events))
        assert (camera.status.state, source.viewers) == ("down", viewers)


def stalled(pipeline, cores):
    """A model whose results are kept in `held`, until the test gives each to its future."""

    def hold(picture, query, request):
        slow.held.append((Future(), pipeline.submit(picture, query).result()))
        return slow.held[-1][0]

    device = SimpleNamespace(lanes=cores, is_gpu=False, preprocess="opencv")
    slow = SimpleNamespace(submit=hold, held=[], model=pipeline.model, device=device)
    return slow


def test_a_slow_model_gets_the_newest_frames_and_the_rest_are_counted(watch, pipeline):
    slow = stalled(pipeline, cores=1)
    with mjpeg_camera(LEFT, fps=50) as source:
        camera = watch(source.url, lambda name: slow)
        wait_until(lambda: camera.status.dropped > 30)
        source.picture, before = RIGHT, camera.status.dropped
        wait_until(lambda: camera.status.dropped > before + 30)
        assert len(slow.held) == 1
        for index in range(2):
            future, found = wait_until(lambda index=index: slow.held[index:])[0]
            future.set_result(found)
        wait_until(lambda: len(camera.results) >= 2)
    assert camera.results[1].frame > 60
    assert camera.results[1].detections[0].box.x1 == pytest.approx(64)


def test_a_camera_may_fill_every_core_and_yet_keeps_no_other_out(watch, pipeline, monkeypatch):
    monkeypatch.setattr(Changes, "differ", lambda *_: True)
    slow = stalled(pipeline, cores=5)
    with mjpeg_camera(LEFT, fps=50) as source:
        for expected in (5, 6):
            camera = watch(source.url, lambda name: slow)
            wait_until(lambda expected=expected: len(slow.held) >= expected)
            before = camera.status.dropped
            wait_until(lambda camera=camera, before=before: camera.status.dropped > before + 5)
            assert len(slow.held) == expected


def test_a_slow_decoder_skips_to_a_keyframe():
    def packet(index):
        made = av.Packet(1)
        made.is_keyframe, made.pts = index % 50 == 7, index
        return made

    backlog, taken = Backlog(), []
    for index in range(3007):
        backlog.put(packet(index), now=index / 25)
        if index % 3 == 0 and (waiting := backlog.take()):
            assert index / 25 - waiting[1] < 1.1
            taken.append(waiting[0].pts)
    assert all(index % 50 == 7 or index - 1 in taken for index in taken)
    assert len(taken) > 500
    assert len(taken) + len(backlog) + backlog.take_dropped() == 3000


def test_counts_and_ids_carry_on_when_the_model_is_replaced(watch, pipeline, tmp_path):
    def find(name):
        if not served:
            raise NotFound("there is no model 'wide'")
        return served[-1]

    served = [pipeline]
    renamed = write_wide_model(tmp_path, labels=("rouge", "vert", "bleu"))
    with mjpeg_camera(LEFT) as source, pipeline_of(renamed) as other:
        camera = watch(source.url, find, lines=LINE)
        wait_for_track(camera, x=80)
        source.picture = RIGHT
        wait_until(lambda: camera.status.counts["door"]["out"] == 1)
        served.clear()
        wait_until(lambda: "there is no model" in (camera.status.error or ""))
        served.append(other)
        wait_until(lambda: camera.status.state == "live")
        wait_for_track(camera, x=112)
        camera.stop()
    (found,) = camera.results[-1].detections
    assert (found.label, found.track_id) == ("rouge", 2)
    assert camera.status.counts == {"door": {"in": 0, "out": 1}}


def test_the_preview_comes_with_or_without_boxes_and_smaller(watch):
    def picture(**options):
        return cv2.imdecode(np.frombuffer(camera.preview(**options).jpeg, np.uint8), 1).astype(int)

    with mjpeg_camera(LEFT) as source:
        camera = watch(source.url, lines=LINE)
        wait_for_track(camera, x=80)
    plain, drawn = picture(boxes=False, width=None), picture(boxes=True, width=4000)
    assert np.abs(plain - LEFT).mean() < 2
    assert plain[110, 96].max() < 30 < 200 < drawn[110, 96].max()  # the line
    assert picture(boxes=False, width=96).shape == (64, 96, 3)
    assert np.abs(picture(boxes=False, width=None) - LEFT).mean() < 2  # drawing has left no trace


def test_a_privacy_mask_is_black_in_every_preview_and_classes_are_counted_apart(watch):
    zones = {"floor": {"points": [0, 116, 384, 116, 384, 140, 0, 140], "anchor": "feet"}}
    private = {"right": [192, 0, 384, 0, 384, 256, 192, 256]}
    with mjpeg_camera(blob_picture((0, 1, 1), (1, 4, 2))) as source:
        camera = watch(source.url, size="384x256", zones=zones, privacy_masks=private)
        wait_until(lambda: camera.status.counts_by_class == {"floor": {"red": {"inside": 1}}})
        previews = [camera.preview(boxes, width) for boxes in (True, False) for width in (None, 96)]
    assert [one.label for one in camera.results[0].detections] == ["red"]
    for preview in previews:
        shown = cv2.imdecode(np.frombuffer(preview.jpeg, np.uint8), cv2.IMREAD_COLOR)
        assert cv2.resize(shown, (192, 128))[90, 144].max() < 40
    wait_until(lambda: camera.status.counts_by_class == {"floor": {"red": {"inside": 0}}})


def test_the_warning_of_a_line_outside_the_picture_names_the_camera(watch, caplog):
    with mjpeg_camera(LEFT) as web:
        camera = watch(web.url, lines={"far": [5000, 0, 5000, 90]})
        wait_until(lambda: camera.status.frames)
    assert "camera cam: 'far' lies outside the picture" in caplog.text
