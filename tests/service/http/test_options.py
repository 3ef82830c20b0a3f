"""Options in the query, in a form and in JSON, and what a reply says of them."""

import base64
import json

import pytest

from tests.support.models import blob_picture, encode
from yoloserve.service.errors import BadOption
from yoloserve.service.http.numbers import plain_decimal, plain_integer

PICTURE = encode(blob_picture((0, 1, 2), (1, 3, 0, 0.7), (2, 5, 3, 0.6)))  # 0.99, 0.75 and 0.5
BASE64 = base64.b64encode(PICTURE).decode()
ALL = ["red", "green", "blue"]
DEEPSTACK = "/v1/vision/detection"


def labels(reply):
    assert reply.status_code == 200, reply.text
    return [found["label"] for found in reply.json()["images"][0]["detections"]]


def request_with(place, options):
    return {
        "query": {"content": PICTURE, "params": options},
        "multipart": {"files": {"image": PICTURE}, "data": options},
        "urlencoded": {"data": {"image": BASE64, **options}},
        "json": {"json": {"image": BASE64, **options}},
    }[place]


@pytest.fixture(params=["query", "multipart", "urlencoded", "json"])
def detect(client, request):
    return lambda **options: client.post("/detect", **request_with(request.param, options))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"confidence": 0.9}, ["red"]),
        ({"confidence": "", "tile": None}, ALL),
        ({"classes": ["blue", 0]}, ["red", "blue"]),
        ({"classes": 0}, ["red"]),
        ({"class_confidence": "red:1,blue:0.1", "confidence": 0.9}, ["blue"]),
        ({"model": "fruit", "classes": "1"}, ["1"]),
        ({"max_detections": 3, "tile": 192, "agnostic": True}, ALL),
    ],
    ids=str,
)
def test_an_option_counts_in_each_place(detect, options, expected):
    reply = detect(**options)
    assert labels(reply) == expected
    assert "warnings" not in reply.json() and "truncated" not in reply.json()["images"][0]


def test_agnostic_keeps_one_label_of_a_box(detect):
    plain, agnostic = (labels(detect(confidence=1e-12, agnostic=on)) for on in (False, True))
    assert len(plain) > len(agnostic) == 24  # one for each cell


@pytest.mark.parametrize("place", ["multipart", "urlencoded", "json"])
def test_the_query_wins_and_the_body_fills_in(client, place):
    body = request_with(place, {"confidence": "nonsense", "model": "fruit"})
    assert labels(client.post("/detect?confidence=0.6&classes=1,2", **body)) == ["2", "1"]
    assert labels(client.post("/detect?confidence=0.6&classes=1,2", content=PICTURE)) == ["green"]


@pytest.mark.parametrize("place", ["multipart", "json"])
def test_a_default_in_the_query_overrules_the_body_with_a_warning(client, place):
    body = request_with(place, {"confidence": 0.9, "iou": 0.45, "agnostic": False, "overlap": 0.2})
    reply = client.post("/detect?confidence=0.25&iou=0.45&agnostic=false&overlap=0.5", **body)
    (warning,) = reply.json()["warnings"]
    assert (labels(reply), warning.startswith("confidence in the body is ignored")) == (ALL, True)


def test_json_has_lists_and_objects(client):
    def detect(**options):
        return labels(client.post("/detect", json={"image": BASE64, "model": "fruit", **options}))

    assert detect(classes=["plum, ripe", 0]) == ["2", "plum, ripe"]
    assert detect(class_confidence={"plum, ripe": 0.9}) == ["2", "1"]


@pytest.mark.parametrize(
    "options",
    [{"iou": 45}, {"agnostic": "maybe"}, {"class_confidence": "red"}, {"classes": "purple"}],
    ids=str,
)
def test_a_bad_option_is_named(detect, options):
    reply = detect(**options)
    assert (reply.status_code, reply.json()["detail"].split(":")[0]) == (422, *options)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("conf", "did you mean confidence?"),
        ("Confidence", "did you mean confidence?"),
        ("maxDetections", "did you mean max_detections?"),
        ("api_key", "the options are confidence, "),
    ],
)
def test_an_unknown_option_gives_a_warning(detect, name, advice):
    reply = detect(**{name: "0.987"})
    (warning,) = reply.json()["warnings"]
    assert (labels(reply), repr(name) in warning, advice in warning) == (ALL, True, True)
    assert "0.987" not in warning


def test_warnings_are_few_and_stay_text(client):
    names = ["\ud800\r\n\u00e9" * 999, *map(str, range(99))]
    body = {"image": BASE64} | dict.fromkeys(names, 1)
    warnings = client.post("/detect", content=json.dumps(body)).json()["warnings"]
    assert (len(warnings), warnings[-1]) == (9, "92 more unknown options are ignored")
    drawn = client.post("/detect?format=jpeg", content=json.dumps(body))
    assert json.loads(drawn.headers["X-Warnings"]) == warnings


def test_a_list_of_classes_has_a_limit(client):
    reply = client.post("/detect", files={"image": PICTURE}, data={"classes": "red," * 20_000})
    assert (reply.status_code, "65536" in reply.json()["detail"]) == (422, True)


def test_a_flag_with_no_value_is_not_passed_over(client):
    assert "agnostic=true" in client.post("/detect?agnostic", content=PICTURE).json()["warnings"][0]


@pytest.mark.parametrize("tile", [None, 96])
def test_only_an_image_that_is_cut_says_so(client, tile):
    files = [("image", PICTURE), ("image", encode(blob_picture()))]
    reply = client.post("/detect", files=files, data={"max_detections": 2, "tile": tile}).json()
    cut, whole = reply["images"]
    assert (len(cut["detections"]), cut["truncated"], "truncated" in whole) == (2, True, False)
    assert reply["warnings"] == ["max_detections=2 has left detections out; raise it to get more"]


@pytest.mark.parametrize(
    "text",
    [
        "0.6",
        "0,6",
        ",6",
        "0,600",
        "6,0E-01",
        "\u0660\u066b\u0666",
        "\u200e\u06f0,\u06f6",
        "\uff10\uff0e\uff16",
    ],
    ids=ascii,
)
def test_a_decimal_of_any_locale(client, text):
    assert float(plain_decimal(text)) == 0.6
    files = {"image": PICTURE}
    assert labels(client.post("/detect", files=files, data={"confidence": text})) == ALL[:2]
    assert client.post(DEEPSTACK, files=files, data={"min_confidence": text}).json()["count"] == 2


@pytest.mark.parametrize(
    "text",
    [
        "1024",
        "1,024",
        "1.024",
        "1\u202f024",
        "1\u2019024",
        "1024,00",
        "\u0661\u066c\u0660\u0662\u0664",
    ],
    ids=ascii,
)
def test_an_integer_of_any_locale(text):
    assert float(plain_integer("tile", text)) == 1024


def test_an_integer_that_locales_read_differently_is_refused(client):
    with pytest.raises(BadOption, match="1 in some countries and 1000 in others"):
        plain_integer("max_detections", "1.000")
    for text, status in [("1,000", 422), ("1 000", 200), ("2,0", 200), ("2,5", 422)]:
        reply = client.post("/detect", files={"image": PICTURE}, data={"max_detections": text})
        assert reply.status_code == status
    assert labels(client.post("/detect", files={"image": PICTURE}, data={"tile": "1,000"})) == ALL


def test_deepstack_warns_too(client):
    reply = client.post(DEEPSTACK, files={"image": PICTURE}, data={"confidence": 0.9}).json()
    assert (reply["count"], "did you mean min_confidence?" in reply["warnings"][0]) == (3, True)
    usual = {"min_confidence": 0.9, "api_key": ""}
    assert "warnings" not in client.post(DEEPSTACK, files={"image": PICTURE}, data=usual).json()


def test_deepstacks_route_warns_that_it_reads_one_image(client):
    reply = client.post(DEEPSTACK, files=[("image", PICTURE), ("image", PICTURE)]).json()
    assert reply["warnings"] == ["this route reads only the first image; /detect takes several"]
