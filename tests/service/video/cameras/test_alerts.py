"""The rules as users write them, and what they make of frames whose boxes are given."""

import re

import cv2
import numpy as np
import pytest

from tests.service.video.test_scene import LABELS, box, found
from tests.support.models import blob_picture
from tests.support.server import wait_until
from yoloserve.engines.errors import EngineError
from yoloserve.service.errors import BadOption
from yoloserve.service.pipeline.gpu.frame import BT601, FrameFormat, GpuFrame
from yoloserve.service.settings import Settings
from yoloserve.service.video.cameras.alerts import Alarms
from yoloserve.service.video.cameras.config import configured_cameras
from yoloserve.service.video.cameras.frame import Frame
from yoloserve.service.video.cameras.observer import Observer
from yoloserve.service.video.cameras.status import Status
from yoloserve.service.video.scene import Scene

from .support import LINE, config_of, mjpeg_camera, wait_for_track

URL = "rtsp://127.0.0.1/a"
REGIONS = {
    "lines": {"door": [300, 0, 300, 400]},
    "zones": {"queue": [0, 0, 600, 0, 600, 400, 0, 400]},
}
INWARDS = (325, 315, 305, 290, 280)
CAR = 1


def alerts_in(frames, rule, alerted=()):
    """The time and the details of each, at ten frames a second. A track enters at its third."""
    config = config_of(URL, **REGIONS, alerts={"it": rule})
    scene, alarms = Scene(LABELS, config.query(LABELS), config.regions), Alarms()
    alerts, alerted = [], dict(alerted)
    for index, boxes in enumerate(frames):
        result = scene.update(found(boxes), index / 10)
        for alert in alarms.judge(config, LABELS, scene, result, alerted):
            alerted[alert.rule.name] = alert.time
            alerts.append((alert.time, alert.details))
    return alerts


def standing(count, seconds, kind=0):
    return [[box(50 + 100 * place, kind=kind) for place in range(count)]] * round(10 * seconds)


def test_a_line_alerts_by_direction_and_class():
    places = [*INWARDS, *INWARDS[::-1], 335]
    frames = [[box(x, 100), box(x, 300, kind=CAR)] for x in places]
    assert len(alerts_in(frames, {"line": "door"})) == 4
    assert alerts_in(frames, {"line": "door", "direction": "in", "classes": "Car"}) == [
        (0.3, {"direction": "in", "track_id": 2, "label": "car"})
    ]
    assert [time for time, _ in alerts_in(frames, {"line": "door", "cooldown": 5})] == [0.3]


def test_each_long_stay_alerts_once():
    frames = standing(1, 1) + standing(2, 4)
    first, second = alerts_in(frames, {"zone": "queue", "longer_than": 2.05})
    assert first == (2.3, {"track_id": 1, "label": "person", "seconds": 2.1})
    assert second == (3.3, {"track_id": 2, "label": "person", "seconds": 2.1})
    assert alerts_in(frames, {"zone": "queue", "longer_than": 2, "classes": ["car"]}) == []


def test_someone_who_has_gone_unseen_does_not_overstay():
    assert alerts_in(standing(1, 2) + standing(0, 5), {"zone": "queue", "longer_than": 2}) == []


def test_a_crowd_alerts_once_each_time_that_it_forms():
    frames = standing(2, 1) + standing(3, 1) + standing(4, 0.5) + standing(0, 20) + standing(3, 1)
    assert alerts_in(frames, {"zone": "queue", "more_than": 2}) == [
        (1.2, {"inside": 3}),
        (22.7, {"inside": 3}),
    ]
    assert len(alerts_in(frames, {"zone": "queue", "more_than": 2, "cooldown": 30})) == 1
    assert alerts_in(frames, {"zone": "queue", "more_than": 0, "classes": [CAR]}) == []


@pytest.mark.parametrize("rule", [{"more_than": 0}, {"longer_than": 1}])
def test_what_outlasts_a_cooldown_alerts_at_its_end(rule):
    alerts = alerts_in(standing(1, 9), {"zone": "queue", "cooldown": 3, **rule}, {"it": -1})
    assert [time for time, _ in alerts] == [2.0]


def test_rules_are_read_from_a_file_as_people_type_them(tmp_path):
    (file := tmp_path / "cameras.yaml").write_text(
        f"cameras:\r\n  door:\r\n    url: {URL}\r\n    lines: {{1: [9, 0, 9, 9]}}\r\n"
        "    Alerts:\r\n"
        "      no: {Line: 1, direction: IN , classes: 'car, truck', cooldown: 1.5}\r\n"
        "      outage: {down-for: 60, cooldown: }\r\n",
        "utf-8-sig",
    )
    rules = configured_cameras(Settings.given(cameras=file))["door"].rules
    assert {rule.name: rule.to_json() for rule in rules} == {
        "no": {"line": "1", "direction": "in", "classes": ["car", "truck"], "cooldown": 1.5},
        "outage": {"down_for": 60},
    }


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"zone": "Queu", "more_than": 1}, "no zone 'Queu'; did you mean 'queue'?"),
        ({"line": "queue"}, "no line 'queue'; it has 'door'"),
        ({"zone": "queue", "longer_then": 1}, "did you mean longer_than?"),
        ({"zone": "queue"}, "With more_than: 0"),
        ("door", "write {zone: NAME, longer_than: SECONDS}"),
        ({"zone": "queue", "longer_than": 1, "more_than": 1}, "more_than does not go with longer"),
        ({"down_for": 1, "classes": ["car"]}, "classes does not go with down_for"),
        ({"zone": "queue", "longer_than": "2m"}, "longer_than is '2m'; give it as seconds"),
        ({"zone": "queue", "more_than": 1.5}, "give it as a whole number"),
        ({"down_for": -1}, "down_for is '-1'"),
        ({"down_for": True}, "down_for is 'True'"),
        ({"down_for": 1, "cooldown": "nan"}, "cooldown is 'nan'"),
        ({"line": "door", "direction": "up"}, "write in or out"),
        ({"line": "door", "classes": ["persn"]}, "'persn' is neither one of this model's labels"),
        ({"line": "door", "classes": ["truck"]}, "waits for 'truck', which 'door' never counts"),
    ],
)
def test_a_rule_that_could_not_work_is_refused(rule, message):
    with pytest.raises(BadOption, match=f"the alert 'it'.*{re.escape(message)}"):
        config_of(URL, **REGIONS, classes="person,car", alerts={"it": rule}).query(LABELS)


def test_an_alert_has_its_own_moments_picture_with_boxes_and_privacy(watch):
    private = {"window": [160, 96, 192, 96, 192, 128, 160, 128]}
    with mjpeg_camera(blob_picture((0, 2, 1), (1, 5, 3), scale=4)) as source:
        rules = {"out": {"line": "door"}}
        camera = watch(source.url, size="192x128", lines=LINE, privacy_masks=private, alerts=rules)
        wait_for_track(camera, x=320)
        source.picture = blob_picture((0, 3, 1), (1, 5, 3), scale=4)
        wait_until(lambda: camera.alerts)
    (alert,), (crossing,) = camera.alerts, [one for one in camera.results if one.events]
    assert alert.time == crossing.time == camera.status.alerted["out"]
    picture = cv2.imdecode(np.frombuffer(alert.picture, np.uint8), 1).astype(int)
    assert picture[160, 480] == pytest.approx((0, 0, 255), abs=30)  # where the square has gone
    assert picture[400:, 660:].max() < 30
    assert picture[192, 635:645].max() > 100  # its box's right side


def test_an_alert_whose_frame_was_lost_with_the_gpu_comes_without_a_picture():
    def download():
        raise EngineError("the worker is being replaced")

    rules = {"anyone": {"zone": "queue", "more_than": 0}}
    observer = Observer(config_of(URL, **REGIONS, alerts=rules), Status())
    observer.use_labels(LABELS)
    picture, alerts = GpuFrame(0, FrameFormat(600, 400, BT601, False), download), []
    for number in range(1, 5):
        frame = Frame(lambda: picture, number / 10, None)
        alerts += observer.alerts_of(observer.take(frame, number, picture, found([box(50)])))
    assert [(alert.details, alert.picture) for alert in alerts] == [({"inside": 1}, None)]
