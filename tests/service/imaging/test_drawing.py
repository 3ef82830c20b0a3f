import io

import cv2
import numpy as np
import pytest
from matplotlib.font_manager import findfont
from PIL import Image

from yoloserve.service.imaging import font
from yoloserve.service.imaging.drawing import CREATOR, draw_marks, marks_of, to_jpeg
from yoloserve.service.imaging.pen import BLACK, WHITE, Pen, colour, ink_on
from yoloserve.service.results import Box, Detection

GREY = np.full((300, 400, 3), 128, np.uint8)


def drawn(*detections):
    return draw_marks(GREY, marks_of(detections))


def found(label, class_id=0, corners=(100, 100, 300, 200)):
    return Detection(label, class_id, 0.5, Box(*corners))


def pixels_of(picture, ink):
    return (picture == ink).all(axis=2)


def test_no_label_covers_another():
    car, truck = found("car", 2, (104, 102, 200, 200)), found("truck", 7)
    both, alone = drawn(truck, car), drawn(truck)
    assert np.array_equal(both[82:100, 100:150], alone[82:100, 100:150])
    assert np.array_equal(both[102:120, 104:150], drawn(car)[84:102, 104:150])  # inside its box
    assert (GREY == 128).all()


def test_a_crowd_has_only_whole_labels():
    crowd = [found("person", corners=(100, 100, 110, 110))] * 50
    assert np.array_equal(drawn(*crowd), drawn(*crowd[:6]))


def test_one_label_has_its_own_colour_and_order_of_channels_each_time():
    for paper, is_bgr, corner in [
        ((9, 0, 0), False, 0),
        ((9, 0, 0), True, 2),
        ((0, 9, 0), True, 1),
    ]:
        Pen(picture := GREY.copy(), is_bgr).caption("car", 0, 0, paper)
        assert picture[0, 0].tolist() == [9 * (channel == corner) for channel in range(3)]


def test_a_jpeg_keeps_its_colours_and_names_its_creator():
    red = np.full((16, 16, 3), (255, 0, 0), np.uint8)
    image = Image.open(io.BytesIO(to_jpeg(red)))
    assert [name for name, _ in image.applist] == ["APP0", "COM"]
    assert image.info["comment"] == CREATOR.encode()
    np.testing.assert_allclose(np.asarray(image).astype(int), red, atol=2)


def test_letters_are_white_only_on_dark_blue():
    assert [ink_on(colour(class_id)) for class_id in (0, 1, 7)] == [BLACK, BLACK, WHITE]
    assert pixels_of(drawn(found("truck", 7)), WHITE).any()


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(font, "_warn_once", font._warn_once.__wrapped__)
    return caplog


@pytest.mark.parametrize("word", ["vélo", "собака", "σκύλος", "chó đốm"])
def test_latin_greek_and_cyrillic_have_their_letters(word, warnings):
    unknown = "".join(letter if letter.isascii() else "?" for letter in word)
    assert not np.array_equal(drawn(found(word)), drawn(found(unknown)))
    assert not warnings.text


def test_another_script_needs_a_font(warnings, monkeypatch, tmp_path):
    georgian = found("ძაღლი")
    without = drawn(georgian)
    assert "set YOLOSERVE_FONT" in warnings.text
    warnings.clear()
    monkeypatch.setenv("YOLOSERVE_FONT", findfont("DejaVu Sans"))
    assert cv2.norm(drawn(georgian), without) > 0
    assert not warnings.text
    monkeypatch.setenv("YOLOSERVE_FONT", str(tmp_path / "none.ttf"))
    with pytest.raises(ValueError, match="names no font"):
        drawn(georgian)
