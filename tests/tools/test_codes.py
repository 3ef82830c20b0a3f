"""The generator behind the built-in model: its codes are valid and its boxes are exact."""

import cv2
import numpy as np
import pytest

from tools.codes import ARUCO, BARCODE, QR, barcodes, sample, symbols
from tools.codes.labels import Label
from tools.codes.placement import bounds, paste, random_pose, shift
from tools.codes.scenes import MAX_CODES, SIDE, make_scene
from tools.codes.tally import Tally
from yoloserve.service import Detector


def printed(symbol: symbols.Symbol, pitch: int, margin: int) -> Label:
    rows = 40 * pitch if symbol.class_id == BARCODE else pitch
    code = ~symbol.modules.repeat(rows, 0).repeat(pitch, 1) * np.uint8(255)
    image = cv2.cvtColor(np.pad(code, margin, constant_values=255), cv2.COLOR_GRAY2BGR)
    return Label(image, (margin, margin, margin + code.shape[1], margin + code.shape[0]))


def test_qr_codes_decode() -> None:
    symbol = symbols.qr("parcel 4021")
    assert symbol.modules.shape == (21, 21)
    assert cv2.QRCodeDetector().detectAndDecode(printed(symbol, 6, 40).image)[0] == "parcel 4021"


@pytest.mark.parametrize("digits", ["4006381333931", "9780201379624", "96385074"])
def test_ean_barcodes_decode(digits: str) -> None:
    assert barcodes.with_check_digit(digits[:-1]) == digits
    image = printed(symbols.barcode(barcodes.ean(digits), digits), 3, 30).image
    right, bottom = image.shape[1] - 1, image.shape[0] - 1
    corners = np.array([[[0, bottom], [0, 0], [right, 0], [right, bottom]]], np.float32)
    assert cv2.barcode.BarcodeDetector().decodeWithType(image, corners)[1] == (digits,)


@pytest.mark.parametrize("dictionary", sorted(set(symbols.ARUCO_DICTIONARIES)))
def test_markers_decode(dictionary: int) -> None:
    detector = cv2.aruco.ArucoDetector(cv2.aruco.getPredefinedDictionary(dictionary))
    _, ids, _ = detector.detectMarkers(printed(symbols.aruco(dictionary, 23), 12, 40).image)
    assert ids.ravel().tolist() == [23]


@pytest.mark.parametrize("class_id", [BARCODE, ARUCO])
@pytest.mark.parametrize("seed", range(8))
def test_boxes_are_tight_in_any_pose(class_id: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    label = printed(symbols.random_symbol(rng, class_id), 4, 20)
    matrix = shift(500, 500) @ random_pose(rng, label, 360)
    picture = np.full((1000, 1000, 3), 255, np.uint8)
    paste(picture, label.image, matrix)
    x, y, width, height = cv2.boundingRect((picture[..., 0] < 160).astype(np.uint8))
    assert bounds(matrix, label.box) == pytest.approx([x, y, x + width, y + height], abs=4)


def test_a_seed_repeats_its_scene() -> None:
    first, other, again = make_scene(1, 5), make_scene(2, 5), make_scene(1, 5)
    assert np.array_equal(first.image, again.image)
    assert np.array_equal(first.codes, again.codes)
    assert not np.array_equal(first.image, other.image)


def test_scenes_hold_every_class_inside_the_picture() -> None:
    scenes = [make_scene(0, number) for number in range(10)]
    assert all(
        scene.image.shape == (SIDE, SIDE, 3) and len(scene.codes) <= MAX_CODES for scene in scenes
    )
    codes = np.concatenate([scene.codes for scene in scenes])
    assert set(codes[:, 0]) == {QR, BARCODE, ARUCO}
    assert codes[:, 1:] == pytest.approx(codes[:, 1:].clip(0, SIDE), abs=0.01)


def test_duplicates_and_wrong_classes_are_strays() -> None:
    tally = Tally()
    truth = np.array([[QR, 0, 0, 10, 10], [ARUCO, 20, 20, 30, 30]])
    tally.add(truth, np.array([[QR, 0, 0, 10, 9], [QR, 0, 0, 10, 10], [QR, 20, 20, 30, 30]]))
    assert (tally.recall, tally.strays_per_picture) == (0.5, 2)


def test_the_sample_is_what_its_script_draws() -> None:
    assert cv2.PSNR(sample.draw(), cv2.imread(str(sample.OUTPUT))) > 33


def test_the_sample_has_no_strays_for_the_built_in_model() -> None:
    found = Detector("codes", backend="cpu").detect(sample.OUTPUT).detections
    assert sorted(one.label for one in found) == ["aruco"] * 2 + ["barcode"] * 3 + ["qr"] * 2


def test_yolov4_tiny_finds_the_signs_of_the_sample(tiny) -> None:
    found = Detector(tiny, backend="cpu").detect(sample.OUTPUT).detections
    assert sorted(one.label for one in found) == ["clock", "stop sign", "traffic light"]
    assert min(one.confidence for one in found) > 0.8
