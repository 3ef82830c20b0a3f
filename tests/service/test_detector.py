"""The library call, tiling, and the built-in model."""

import io
import json
import pickle
import subprocess
import sys
import weakref

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support.models import BLOBS, blob_picture, encode, write_random_model
from tests.support.parity import rows_of, strict_misses
from yoloserve.service import Box, Detector
from yoloserve.service.cli.bench import SAMPLE
from yoloserve.service.imaging import tiling
from yoloserve.service.imaging.nms import overlap
from yoloserve.service.imaging.pillow import to_array
from yoloserve.service.query import Query
from yoloserve.service.results import Detections


@pytest.fixture(scope="module")
def detector(blobs):
    with Detector(blobs, backend="cpu") as opened:
        yield opened


def test_a_path_bytes_and_arrays_give_one_result(detector, tmp_path):
    picture, path = blob_picture((0, 1, 2), (2, 3, 0, 0.7)), tmp_path / "x.jpg"
    path.write_bytes(encode(picture))
    result = detector.detect(path)
    assert [found.label for found in result.detections] == ["red", "blue"]
    assert vars(result.detections[0].box) == pytest.approx(vars(Box(32, 64, 64, 96)), abs=1e-3)
    with_alpha = cv2.cvtColor(picture, cv2.COLOR_BGR2BGRA)
    for image in (str(path), path.read_bytes(), picture, with_alpha, np.asfortranarray(picture)):
        assert detector.detect(image) == result
    assert detector.detect(picture, classes=["Blue"]).detections == result.detections[1:]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "CMYK"])
def test_a_pillow_image_gives_its_files_result(detector, mode):
    picture, file, turned = blob_picture((0, 1, 2), (2, 3, 0)), io.BytesIO(), Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.rot90(picture[..., ::-1])).convert(mode).save(
        file, "TIFF" if mode == "CMYK" else "PNG", exif=turned
    )
    image = Image.open(file)
    assert detector.detect(image) == detector.detect(image) == detector.detect(picture)


def test_sixteen_bits_from_pillow_are_scaled():
    grey = Image.fromarray(np.array([[0, 0x8000, 0xFFFF]], np.uint16))
    assert to_array(grey).tolist() == [[0, 128, 255]]


def test_a_list_gives_its_results_in_order(detector):
    pictures = [blob_picture((index % 3, index % 6, index % 4)) for index in range(70)]
    results = detector.detect([encode(pictures[0]), *pictures[1:]])
    assert results == [detector.detect(picture) for picture in pictures]
    assert (detector.detect([]), detector.detect((pictures[0],))) == ([], results[:1])


def test_a_result_gives_arrays(detector):
    result, empty = detector.detect([blob_picture((0, 1, 2), (2, 3, 0, 0.7)), blob_picture()])
    assert result.boxes.round().tolist() == [[32, 64, 64, 96], [96, 0, 128, 32]]
    assert result.scores.tolist() == [found.confidence for found in result.detections]
    assert result.class_ids.tolist() == [0, 2]
    assert (empty.boxes.shape, empty.scores.shape, empty.class_ids.dtype.kind) == (
        (0, 4),
        (0,),
        "i",
    )


def test_thresholds_by_class_and_agnostic_nms(detector):
    picture = blob_picture((0, 1, 2), (2, 3, 0, 0.7))
    assert detector.detect(picture, class_confidence={"blue": 0.95}).class_ids.tolist() == [0]
    counts = [len(detector.detect(picture, confidence=0, agnostic=a).scores) for a in (False, True)]
    assert counts[0] > counts[1] == 24  # one for each cell


def test_a_stack_or_any_iterable_gives_a_list(detector, tmp_path):
    def one_buffer():
        for picture in pictures:
            buffer[:] = picture
            yield buffer

    pictures = [blob_picture((kind, 1, 2)) for kind in range(3)]
    buffer = pictures[0].copy()
    for number, picture in enumerate(pictures):
        (tmp_path / f"{number}.png").write_bytes(encode(picture))
    expected = [detector.detect(picture) for picture in pictures]
    assert [one.class_ids.tolist() for one in expected] == [[0], [1], [2]]
    assert detector.detect(np.stack(pictures)) == detector.detect(one_buffer()) == expected
    assert sorted(one.class_ids[0] for one in detector.detect(tmp_path.glob("*.png"))) == [0, 1, 2]
    chosen = detector.detect(pictures, classes=np.array([2, 1]))
    assert [len(one.detections) for one in chosen] == [0, 1, 1]


def test_a_size_may_be_one_number(blobs):
    with Detector(blobs, size=256, backend="cpu") as square:
        assert (
            len(square.detect(np.zeros((9, 9), np.uint8), confidence=0, agnostic=True).boxes) == 64
        )
    with pytest.raises(ValueError, match="size is '256'"):
        Detector(blobs, size="256")


def test_a_result_draws_itself_and_keeps_no_pixels_alive(detector, tmp_path):
    picture = blob_picture((0, 1, 2), scale=2)
    (path := tmp_path / "a.png").write_bytes(encode(picture))
    kinds = [path, encode(picture), picture.copy(), Image.fromarray(picture[..., ::-1])]
    results, array = detector.detect(kinds), weakref.ref(kinds[2])
    del kinds
    drawn = results[0].draw()
    assert 0.005 < (drawn != picture).any(axis=2).mean() < 0.1
    for result in results:
        assert np.array_equal(result.draw(), drawn)
        assert Image.open(io.BytesIO(result._repr_jpeg_())).size == (result.width, result.height)
        assert pickle.loads(pickle.dumps(result)) == result
    detector.detect([picture] * 64)
    assert (array(), results[2]._repr_jpeg_()) == (None, None)
    assert np.array_equal(results[2].draw(picture), results[0].draw())
    with pytest.raises(ValueError, match="does not hold its picture"):
        results[2].draw()
    with pytest.raises(ValueError, match="not the result's"):
        results[2].draw(picture[1:])


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (None, {}, "NoneType"),
        (b"text", {}, "not an image"),
        ([blob_picture(), b"text"], {}, "image 1 of the list: not an image"),
        ([blob_picture(), [0]], {}, "image 1 of the list: the image is a list"),
        (Image.open(io.BytesIO(encode(blob_picture())[:99])), {}, "cut short"),
        (np.zeros((4, 4, 3), np.float32), {}, "uint8"),
        (blob_picture(), {"confidence": 25}, "confidence"),
        (blob_picture(), {"iou": float("nan")}, "iou"),
        (blob_picture(), {"classes": [3]}, "classes"),
        (blob_picture(scale=9), {"tile": 32}, "limit is 100"),
    ],
)
def test_bad_input_is_a_value_error(detector, image, options, message):
    with pytest.raises(ValueError, match=message):
        detector.detect(image, **options)


def test_a_grey_model_and_another_size(tmp_path, blobs):
    grey = Detector(
        write_random_model(tmp_path, BLOBS.replace("channels=3", "channels=1")), backend="cpu"
    )
    picture = blob_picture((0, 1, 2))
    sources = (picture, encode(picture), cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY))
    first, *others = (rows_of(grey.detect(image, confidence=0.1)) for image in sources)
    assert [strict_misses(first, rows) for rows in others] == [0, 0]
    assert len(first) == 72
    assert len(Detector(blobs, size=(384, 256), backend="cpu").detect(picture).detections) == 4


def test_the_library_loads_no_server_and_no_gpu_code(blobs):
    code = f"""import sys, numpy
from yoloserve.service import Detector
Detector({str(blobs)!r}, backend="cpu").detect(numpy.zeros((9, 9), "u1"))
print([m for m in sys.modules if m.startswith(("ray", "fastapi", "tensorrt", "cuda", "nvidia"))])"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize("share", [0, 0.2, 0.5])
def test_objects_cut_by_seams_are_joined(share):
    objects = np.array(
        [[300, 100, 700, 200], [420, 350, 580, 650], [40, 40, 90, 90], [100, 40, 150, 90]]
    )
    query = Query(tile=500, overlap=share)
    views = tiling.windows(1000, 1000, query)
    found = [Detections.empty()]  # the whole picture shows nothing
    for left, top, right, bottom in views[1:]:
        seen = objects.clip([left, top] * 2, [right, bottom] * 2) - [left, top] * 2
        seen = seen[(seen[:, 2:] > seen[:, :2]).all(axis=1)]
        class_ids, scores = np.zeros(len(seen), int), np.full(len(seen), 0.9)
        found.append(Detections(class_ids, scores, seen.astype(np.float32)))
    assert sorted(tiling.merge(views, found, query).boxes.tolist()) == sorted(objects.tolist())


def test_tiles_find_twice_as_much_on_a_sheet_of_photos(shared, tiny):
    coco = json.loads((shared / "data/coco/instances.json").read_text())
    classes = {id: index for index, id in enumerate(sorted(c["id"] for c in coco["categories"]))}
    sheet, truths = np.zeros((1800, 2400, 3), np.uint8), []
    for index, image in enumerate(coco["images"][:16]):
        left, top = index % 4 * 600, index // 4 * 450
        photo = cv2.imread(str(shared / "data/coco/images" / image["file_name"]))
        sheet[top : top + 450, left : left + 600] = cv2.resize(photo, (600, 450))
        for item in (a for a in coco["annotations"] if a["image_id"] == image["id"]):
            x, y, w, h = np.multiply(
                item["bbox"], [600 / image["width"], 450 / image["height"]] * 2
            )
            truths.append(
                [classes[item["category_id"]], left + x, top + y, left + x + w, top + y + h]
            )
    truths, detector, counts = np.array(truths), Detector(tiny, backend="cpu"), []
    for tile in (None, 640):
        rows = rows_of(detector.detect(sheet, tile=tile))
        hits = (overlap(truths[:, None, 1:], rows[:, 2:]) > 0.5) & (truths[:, :1] == rows[:, 0])
        counts.append((hits.any(axis=1).sum(), (hits.sum(axis=1) > 1).sum(), len(rows)))
    print(len(truths), "objects; found, found twice and boxes:", counts)
    (plain, _, _), (tiled, twice, boxes) = counts
    assert tiled >= max(2 * plain, boxes / 2, 10 * twice)


def test_the_built_in_model_finds_its_sample():
    labels = [
        found.label
        for found in Detector("codes", backend="cpu").detect(SAMPLE, confidence=0.8).detections
    ]
    assert sorted(labels) == ["aruco"] * 2 + ["barcode"] * 3 + ["qr"] * 2


def test_the_built_in_model_finds_plainly_pasted_codes(shared):
    """These are drawn here, and not by the generator that it learnt from."""
    random, detector, found, strays = (
        np.random.default_rng(0),
        Detector("codes", backend="cpu"),
        0,
        0,
    )
    photos = sorted((shared / "data/coco/images").iterdir())
    markers = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_100)
    for index, path in enumerate(photos):
        photo, kind, side = cv2.imread(str(path)), index % 3, int(random.integers(60, 160))
        bars = (np.arange(59) % 2 * 255).repeat(random.integers(1, 4, 59))[None].astype(np.uint8)
        qr = cv2.QRCodeEncoder.create().encode(path.name)[2:-2, 2:-2]
        code = [qr, bars, markers.generateImageMarker(index % 100, 7)][kind]
        width, height = (side * 3 // 2, side * 2 // 3) if kind == 1 else (side, side)
        x, y = (
            int(random.integers(8, n - 8)) for n in np.subtract(photo.shape[1::-1], (width, height))
        )
        photo[y - 8 : y + height + 8, x - 8 : x + width + 8] = 255
        code = cv2.resize(code, (width, height), interpolation=cv2.INTER_NEAREST)
        photo[y : y + height, x : x + width] = code[..., None]
        rows = rows_of(detector.detect(encode(photo, ".jpg")))
        near = overlap(rows[:, 2:], np.array([[x, y, x + width, y + height]], float)) > 0.5
        hit = (near & (rows[:, 0] == kind)).any()
        found, strays = found + hit, strays + len(rows) - hit
    print(found, "found and", strays, "strays in", len(photos))
    assert found >= 0.95 * len(photos)
    assert strays < 0.1 * len(photos)
