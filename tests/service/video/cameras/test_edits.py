"""What a PUT may do, what is stored of it, and what a later cameras file leaves of it."""

import json
import re
from dataclasses import asdict

import pytest

from tests.service.video.secure import certificate
from yoloserve.service.errors import BadOption
from yoloserve.service.settings import Settings
from yoloserve.service.video.cameras.config import configured_cameras
from yoloserve.service.video.cameras.edits import Edit, requested_edit
from yoloserve.service.video.cameras.written import written

from .support import LINE, config_of

URL = "rtsps://me:hunter2@cam:322/stream1"
SERVER = Settings()


def put(*bodies, listed=URL):
    """The camera after them, and what the store holds."""
    current = listed = listed and config_of(listed)
    edit = None
    for body in bodies:
        stored = json.dumps(asdict(requested_edit("cam", body, current, edit, listed, SERVER)))
        edit = Edit(**json.loads(stored))
        current = edit.camera("cam", listed, SERVER)
    return current, stored


@pytest.mark.parametrize(
    ("url", "address"),
    [
        (None, URL),
        ("rtsps://***@cam:322/stream1", URL),
        ("rtsps://***@cam:322/sub", "rtsps://me:hunter2@cam:322/sub"),
        ("rtsps://cam:322/sub", "rtsps://me:hunter2@cam:322/sub"),
        ("rtsps://you:own@cam:322/sub", "rtsps://you:own@cam:322/sub"),
    ],
)
def test_a_listed_login_stays_with_its_host_and_out_of_the_store(url, address):
    camera, stored = put({"url": url}, {"lines": LINE})
    assert camera.address == address
    assert "hunter2" not in stored


@pytest.mark.parametrize("listed", [URL, None])
@pytest.mark.parametrize(
    "url",
    [
        "rtsps://other:322/stream1",
        "rtsps://cam:323/stream1",
        "rtsps://cam/stream1",
        "rtsp://cam:322/stream1",
        "rtsps://cam.other:322/",
        "rtsps://cam:322@other/",
        "rtsps://cam:322#@other/",
        "rtsps://cam:322?@other/",
        "rtsps://cam:322/@other/",
    ],
)
def test_a_login_follows_to_no_other_host_port_or_scheme_nor_comes_back(listed, url):
    first = {} if listed else URL
    for later in ([], ["rtsps://cam:322/stream1"]):
        camera, stored = put(first, url, *later, listed=listed)
        assert "hunter2" not in camera.address + stored


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("rtsps://***@other:322/stream1", "only for the same scheme, host and port"),
        ("rtsps://***@cam:322/a?***", "write out what *** stands for"),
        ("rtsp://other/${PATH}", "only in the cameras file"),
        ("${PATH}", "only in the cameras file"),
        ({"tls_verify": __file__}, "cannot name a file"),
        ({"url": URL, "TLS-Verify": "absent.pem"}, "cannot name a file"),
        ({"tls_verify": False}, "give the whole url again"),
        ({"url": "rtsps://cam:322/sub", "tls_verify": False}, "give the whole url again"),
        (f"file://{__file__}", "must be one line that starts with rtsp://"),
        (f"/dev/..{__file__}", "a device is /dev/video0"),
        ("/dev/v4l/by-id/../../zero", "a device is /dev/video0"),
        ({"zone": {}}, "did you mean zones?"),
        ({"class_confidence": {"person": [1]}}, "a number from 0 to 1"),
    ],
)
def test_a_request_is_refused(body, message):
    with pytest.raises(BadOption, match=re.escape(message)) as caught:
        put(body)
    assert "hunter2" not in str(caught.value)


def test_a_certificate_is_given_as_text_and_kept_by_a_put_of_the_settings(tmp_path):
    pem = certificate(tmp_path, "cam").read_text()
    first, _ = put({"url": URL, "tls_verify": pem})
    second, _ = put({"url": URL, "tls_verify": pem}, written(first))
    assert first.trust.pem == second.trust.pem == pem


def test_settings_are_written_one_way_however_they_were_typed(tmp_path):
    (file := tmp_path / "cameras.yaml").write_text(f"""\
cameras:
  cam:
    url: {URL}
    Confidence: 0.40
    agnostic: yes
    classes: person, car
    class-confidence: car:0.6
    anchor: Feet
    size: 1920 X 1080
    tls_verify: no
    lines: ["door=1,2,3.5,4:anchor=center"]
    zones: {{yard: {{points: [[0, 0], [9, 0], [9, 9]], classes: car}}}}
    masks: {{poster: "0,0,9,0,9,9"}}
    alerts: {{crowd: {{zone: yard, more-than: "6"}}}}
""")
    camera = configured_cameras(Settings(cameras=file))["cam"]
    expected = {
        "confidence": 0.4,
        "agnostic": True,
        "classes": ["person", "car"],
        "class_confidence": {"car": 0.6},
        "anchor": "feet",
        "size": "1920x1080",
        "tls_verify": False,
        "lines": {"door": {"points": [1, 2, 3.5, 4], "anchor": "centre"}},
        "zones": {"yard": {"points": [0, 0, 9, 0, 9, 9], "classes": ["car"]}},
        "masks": {"poster": [0, 0, 9, 0, 9, 9]},
        "alerts": {"crowd": {"zone": "yard", "more_than": 6}},
    }
    assert written(camera.with_model("default")) == expected
    again, _ = put(expected | {"url": URL})
    assert (written(again), again.regions, again.rules) == (expected, camera.regions, camera.rules)


def test_a_new_listed_address_is_taken_up_with_its_own_trust_and_the_lines_stay():
    _, stored = put({"url": "rtsps://you:own@other/", "tls_verify": False, "lines": LINE})
    edit, moved = Edit(**json.loads(stored)), config_of("rtsps://me:hunter2@moved/")
    camera = edit.after(moved).camera("cam", moved, SERVER)
    assert (camera.address, written(camera)) == (moved.address, {"lines": LINE})


TOP, LOW, WIDE = ([0, y, x, y, x, y + 40] for x, y in [(40, 0), (40, 60), (80, 0)])


@pytest.mark.parametrize(
    ("then", "drawn", "now", "expected"),
    [
        ({}, {"a": TOP}, {}, {"a": TOP}),
        ({}, {"a": TOP}, {"b": LOW}, {"a": TOP, "b": LOW}),
        ({"a": TOP}, {"a": WIDE}, {"a": TOP}, {"a": WIDE}),
        ({"a": TOP}, {"a": WIDE}, {}, {"a": WIDE}),
        ({"a": TOP}, {"a": TOP, "b": LOW}, {}, {"b": LOW}),
        ({}, {"a": TOP, "b": LOW}, {"a": WIDE}, {"a": WIDE, "b": LOW}),
    ],
)
def test_a_changed_listing_wins_but_for_the_privacy_masks_of_a_put(then, drawn, now, expected):
    listed = config_of(URL, privacy_masks=then)
    body = {"lines": LINE, "privacy_masks": drawn}
    edit = requested_edit("cam", body, listed, None, listed, SERVER)
    for fps in (5, 6):
        listed = config_of(URL, privacy_masks=now, fps=fps, tls_verify=False)
        edit = edit.after(listed)
        settings = {"fps": fps, "tls_verify": False, "privacy_masks": expected}
        assert written(edit.camera("cam", listed, SERVER)) == settings
    assert "hunter2" not in json.dumps(asdict(edit))
    assert edit.after(config_of(URL, privacy_masks=dict.fromkeys("ab", TOP[::-1]))) is None


@pytest.mark.parametrize(
    ("now", "size", "points"),
    [({"masks": {"a": LOW}}, "100x100", TOP), ({"size": "200x100"}, "200x100", WIDE)],
)
def test_such_a_mask_keeps_its_place(now, size, points):
    edit = Edit(**json.loads(put({"size": "100x100", "privacy_masks": {"a": TOP}})[1]))
    listed = config_of(URL, **now)
    camera = edit.after(listed).camera("cam", listed, SERVER)
    assert written(camera) == {"size": size, "privacy_masks": {"a": points}}


def test_an_edit_rests_while_its_camera_is_not_listed():
    edit = Edit(**json.loads(put({"lines": LINE})[1])).after(None)
    assert edit.camera("cam", None, SERVER) is None
    assert edit.after(config_of(URL)).settings == {"lines": LINE}
