import pytest

from yoloserve.service.errors import BadOption
from yoloserve.service.settings import Settings
from yoloserve.service.video.cameras.config import configured_cameras, with_cameras_read


def settings_with(tmp_path, entry):
    (tmp_path / "cameras.yaml").write_text(f"cameras:\n  door: {entry}\n")
    return Settings(cameras=tmp_path / "cameras.yaml")


@pytest.mark.parametrize(
    ("entry", "value", "address"),
    [
        ("rtsp://me:${V}@cam/a", "1/a@%41#?:\n", "rtsp://me:1%2Fa%40%2541%23%3F%3A@cam/a"),
        ("\n    url: rtsp://${V}@cam/a", "me:a@b", "rtsp://me:a%40b@cam/a"),
        ("rtsp://me:a@${V}/a", "cam:554", "rtsp://me:a@cam:554/a"),
        ("http://cam/v?password=${V}&c=1", "a&b", "http://cam/v?password=a%26b&c=1"),
        ("${V}", "rtsp://me:${V}@cam/a", "rtsp://me:%24%7BV%7D@cam/a"),
    ],
)
def test_a_variable_is_filled_in_once_for_all_nodes(tmp_path, monkeypatch, entry, value, address):
    monkeypatch.setenv("V", value)
    settings = with_cameras_read(settings_with(tmp_path, entry))
    monkeypatch.delenv("V")
    assert configured_cameras(settings)["door"].address == address


@pytest.mark.parametrize(
    ("typed", "cause"), [("${V}", "V, which is not set"), ("${V:-a}", "default")]
)
def test_a_variable_that_is_not_set_is_named(tmp_path, monkeypatch, typed, cause):
    monkeypatch.delenv("V", raising=False)
    with pytest.raises(BadOption, match=f"camera door: .*{cause}"):
        configured_cameras(settings_with(tmp_path, f"rtsp://me:{typed}@cam/a"))
