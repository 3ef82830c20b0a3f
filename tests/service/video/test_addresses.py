import pytest

from yoloserve.service.video.addresses import for_ffmpeg, redacted, shown


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("rtsp://me:a%40b%23c%25@cam:554/live", "rtsp://me:a%40b%23c%25@cam:554/live"),
        ("rtsp://me:a@b#c%@cam:554/live", "rtsp://me:a%40b%23c%25@cam:554/live"),
        ("rtsp://me:a#b/c?@cam:554/live", "rtsp://me:a%23b%2Fc%3F@cam:554/live"),
        ("rtsp://me:12#34@cam:554/live", "rtsp://me:12%2334@cam:554/live"),
        ("RTSP://me@home:ab@cam:554", "rtsp://me%40home:ab@cam:554"),
        ("rtsp://cam:554/user=me&password=ab", "rtsp://cam:554/user=me&password=ab"),
    ],
)
def test_a_login_is_encoded_once_and_never_shown(typed, sent):
    assert for_ffmpeg(typed) == sent
    assert shown(typed) == "rtsp://cam:554"


@pytest.mark.parametrize(
    "address",
    [
        "rtsp:/me:secret@cam/live",
        "me:secret@cam/live",
        "rtsp://me:secret",
        "rtsp://me:123/secret@cam/live",
        "rtsp://me:a@secret/b@cam/live",
        "http://cam/video?password=a@secret",
    ],
)
def test_a_host_in_doubt_is_not_shown(address):
    assert shown(address).endswith("address")
    assert "secret" not in redacted(for_ffmpeg(address), "door") or "://" not in address


@pytest.mark.parametrize(
    ("address", "public"),
    [
        (
            "rtsp://me:pw@cam:554/Streaming/Channels/101",
            "rtsp://***@cam:554/Streaming/Channels/101",
        ),
        ("rtsp://cam/h264Preview_01_main?channel=1", "rtsp://cam/h264Preview_01_main?channel=1"),
        ("http://cam/video.cgi?user=me&pwd=12&id=2", "http://cam/video.cgi?***&***&id=2"),
        ("rtsp://cam/user=me_password=pw_channel=1.sdp", "rtsp://cam/***"),
        ("rtmp://cam/live/hunter2/1234/front-door#pw", "rtmp://cam/live/***/***/***"),
        ("rtsp://cam/front-door", "rtsp://cam/front-door"),
        ("/dev/video0", "/dev/video0"),
    ],
)
def test_only_usual_words_of_a_path_and_a_query_are_shown(address, public):
    assert redacted(address, "front-door") == public


def test_an_at_sign_in_the_query_is_left_alone():
    assert for_ffmpeg("http://[::1]:80/video?user=a@b") == "http://[::1]:80/video?user=a@b"
