import re

import pytest

from yoloserve.service.errors import BadOption
from yoloserve.service.query import Query
from yoloserve.service.settings import Settings
from yoloserve.service.video.cameras.config import (
    check_against_models,
    configured_cameras,
    with_cameras_read,
)
from yoloserve.service.video.regions import Line, Mask, Regions, Zone

LABELS = ("person", "car")
URL = "rtsp://me:hunter2@127.0.0.1/a"
FILE = f"""\
version: 1
x-people: &people
  classes: [person]
  confidence: 0.4
cameras:
  no:
    <<: *people
    url: {URL}
    size: 1920x1080
    lines:
      door: 960,0,960,1080
  010: 0
"""


@pytest.fixture
def read(tmp_path):
    def cameras(text, encoding="utf-8", **options):
        (tmp_path / "cameras.yaml").write_bytes(text.encode(encoding))
        return configured_cameras(Settings.given(cameras=tmp_path / "cameras.yaml", **options))

    return cameras


def test_the_file_gives_each_camera_its_settings_and_names_stay_as_typed(read):
    first, second = read(FILE).values()
    assert (first.name, first.address, first.size) == ("no", URL, (1920, 1080))
    assert first.query(LABELS) == Query(confidence=0.4, classes=(0,))
    assert first.regions.lines == (Line("door", (960, 0), (960, 1080)),)
    assert (second.name, second.address, second.query(LABELS)) == ("010", "/dev/video0", Query())
    assert "hunter2" not in repr(first)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (FILE.replace("\n", " \r\n\r\n"), "utf-8-sig"),
        (FILE, "utf-16"),
        (FILE.replace("  010:", "cameras:\n  010:"), "utf-8"),
        (FILE.replace("url:", "URL:").replace("cameras:", "Cameras:"), "utf-8"),
        (FILE.replace("rtsp:", "RTSP:").replace("1920x1080", "1920 X 1080"), "utf-8"),
        (FILE.replace("  no:", "  - name: no").replace("010: 0", "- {name: 010, url: 0}"), "utf-8"),
    ],
)
def test_the_file_may_be_saved_in_other_ways(read, text, encoding):
    for one, clean in zip(read(text, encoding).values(), read(FILE).values(), strict=True):
        assert (one.name, one.address, one.size) == (clean.name, clean.address, clean.size)
        assert (one.regions, one.query(LABELS)) == (clean.regions, clean.query(LABELS))


def test_a_line_or_zone_with_settings_is_a_mapping(read):
    camera = read(f"""\
cameras:
  door:
    url: {URL}
    anchor: feet
    lines:
      entrance: [9, 0, 9, 9]
    zones:
      queue: {{points: [0, 0, 9, 0, 9, 9], anchor: centre, classes: [person, 1]}}
    masks:
      poster: [0, 0, 9, 0, 9, 9]
    privacy-masks:
      window: {{points: [[0, 0], [9, 0], [9, 9]]}}
""")["door"]
    corners = (0, 0), (9, 0), (9, 9)
    assert camera.regions == Regions(
        (Line("entrance", (9, 0), (9, 9), "feet"),),
        (Zone("queue", corners, "centre", ("person", "1")),),
        (Mask("poster", corners),),
        (Mask("window", corners),),
    )


@pytest.mark.parametrize("between", [", ", " ", "\n", "\r\n"])
def test_the_variable_lists_cameras_whose_passwords_hold_commas(monkeypatch, between):
    pairs = ["a=rtsp://me:x,y=z w@127.0.0.1/?c=1,d=2e", "b=1", "c=http://127.0.0.1/v"]
    monkeypatch.setenv("YOLOSERVE_CAMERA", between.join(pairs) + "\n")
    assert {name: one.address for name, one in configured_cameras(Settings()).items()} == {
        "a": "rtsp://me:x%2Cy%3Dz%20w@127.0.0.1/?c=1,d=2e",
        "b": "/dev/video1",
        "c": "http://127.0.0.1/v",
    }


@pytest.mark.parametrize(
    "query", ["user=a;channel=2", "user=a,channel=2", "a=1,src=rtsp://127.0.0.1/b", "a=1 b=2"]
)
def test_an_option_is_one_camera_whatever_its_address_holds(query):
    address = f"http://127.0.0.1/v?{query}"
    settings = Settings.given(**Settings.given(camera=[f"a={address}"]).for_replicas())
    assert {name: one.address for name, one in configured_cameras(settings).items()} == {
        "a": address
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a=http://h/v?user=a;channel=2", ["http://h/v?user=a;channel=2"]),
        ("a=http://h/v?user=a,channel=2,hd", ["http://h/v?user=a,channel=2,hd"]),
        ("a=http://me:p,x=1,@h/v", ["http://me:p%2Cx%3D1%2C@h/v"]),
        ("a=rtsp://h/v?c=1,b=rtsp://h/v?c=2", ["rtsp://h/v?c=1", "rtsp://h/v?c=2"]),
        ("a=rtsp://h/v,b=0,c=1", ["rtsp://h/v", "/dev/video0", "/dev/video1"]),
        ("a=rtsp://h/v?c=1, b=0", ["rtsp://h/v?c=1", "/dev/video0"]),
    ],
)
def test_the_variable_is_divided_only_between_cameras(monkeypatch, text, expected):
    monkeypatch.setenv("YOLOSERVE_CAMERA", text)
    assert [one.address for one in configured_cameras(Settings()).values()] == expected


@pytest.mark.parametrize("text", [f"a={URL}?user=a,channel=2", f"a={URL};b={URL}"])
def test_the_variable_is_refused_where_it_could_be_read_both_ways(monkeypatch, text):
    monkeypatch.setenv("YOLOSERVE_CAMERA", text)
    with pytest.raises(BadOption, match="one camera or two") as caught:
        configured_cameras(Settings())
    assert "hunter2" not in str(caught.value)


def test_replicas_get_the_same_cameras_without_the_file(tmp_path):
    (file := tmp_path / "cameras.yaml").write_text(FILE.replace(f"url: {URL}", ""))
    settings = with_cameras_read(Settings.given(cameras=file, camera=[f"no={URL}"]))
    file.unlink()
    cameras = configured_cameras(Settings.given(**settings.for_replicas()))
    assert (cameras["no"].address, cameras["no"].size) == (URL, (1920, 1080))
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a line `cameras:`"),
        (f"door: {URL}", "a line `cameras:`"),
        (f"version: 2\ncameras: {{door: {URL}}}", "`version: 1` only"),
        (f"cameras:\n\tdoor: {URL}", "line 2 is not valid YAML"),
        (f"cameras:\n  door: '{URL}", "is not valid YAML"),
        (f"cameras:\n  door: {URL}\n  door: {URL}", "line 3 repeats a name of line 2"),
        (f"cameras:\n  door: {URL}\n" * 2, "line 4 repeats a name of line 2"),
        (f"cameras:\n  door:{URL}", "a colon and a space"),
        (f"cameras:\n  {URL}: {{}}", "camera number 1 needs a name"),
        (f"cameras:\n  - {URL}", "camera number 1 needs a `name`"),
        (f"cameras:\n  door: [{URL}]", "camera door: it should be an address"),
        (f"cameras:\n  door: {{url:{URL}}}", "one of its settings is unknown"),
        (f"cameras:\n  door: {{url: {URL}, URL: {URL}}}", "it has url twice"),
        (f"cameras:\n  door: {{url: {URL}, line: []}}", "did you mean lines?"),
        (f"cameras:\n  door: {{url: {URL}, confidence: high}}", "camera door: confidence"),
        (f"cameras:\n  door: {{url: {URL}, confidence: 40}}", "must be from 0 to 1"),
        (f"cameras:\n  door: {{url: {URL}, size: 0x0}}", "WIDTHxHEIGHT"),
        (f"cameras:\n  door: {{url: {URL}, lines: {{a: [1, 2]}}}}", "two different points"),
        (f"cameras:\n  door: {{url: {URL}, colour: red}}", "the setting colour is unknown; the"),
        ("cameras:\n  door: {url: rtsp://me:a,hunter2,b@127.0.0.1}", "one of its settings is"),
        (f"camera:\n  door: {URL}", "the setting camera is unknown; did you mean cameras?"),
        (
            f"cameras:\n  door: {{url: {URL}, zones: {{a: {{point: [0, 0, 9, 0, 9, 9]}}}}}}",
            "camera door: the zone 'a': the setting point is unknown; did you mean points?",
        ),
        ("cameras:\n  door: {confidence: 0.5}", "it has no address"),
        pytest.param("#" * (2 << 20), "the limit", id="large"),
        pytest.param("[" * 5000, "cameras", id="deep"),
    ],
)
def test_a_mistake_in_the_file_is_named_without_the_password(read, text, message):
    with pytest.raises(BadOption, match=re.escape(message)) as caught:
        read(text)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"camera": [URL]}, "write NAME=URL"),
        ({"camera": [f"{URL}?channel=1"]}, "write NAME=URL"),
        ({"camera": [f"a={URL}", f"a={URL}"]}, "two cameras are called a"),
        ({"camera": ["a=rstp://me:hunter2@127.0.0.1"]}, "starts with rtsp://"),
        ({"camera": ["a=rtsp:/me:hunter2@127.0.0.1"]}, "starts with rtsp://"),
        ({"camera": ["a=clip.mp4"]}, "use `yoloserve track`"),
        ({"cameras": f"a={URL}"}, "with --camera NAME=URL"),
        ({"cameras": f"{URL}?channel=1"}, "with --camera NAME=URL"),
        ({"cameras": "absent.yaml"}, "cannot read the cameras file absent.yaml"),
        ({"cameras": {"a": URL}, "camera": [f"a={URL}"]}, "leave one out"),
        ({"cameras": {"a": {"url": URL, "model": "other"}}}, "no model 'other'; there are coco"),
        ({"cameras": {"a": {"url": URL, "classes": "cat"}}}, "camera a: classes: 'cat'"),
        (
            {"cameras": {"a": {"url": URL, "lines": "b=1,2,3,4:classes=cat"}}},
            "camera a: the line 'b': classes: 'cat'",
        ),
    ],
)
def test_a_mistake_in_the_options_is_named_without_the_password(options, message):
    with pytest.raises(BadOption, match=re.escape(message)) as caught:
        cameras = configured_cameras(Settings.given(**options))
        check_against_models(cameras.values(), {"coco": LABELS})
    assert "hunter2" not in str(caught.value)
