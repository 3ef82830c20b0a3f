import io
import re
import subprocess
import sys

import cv2
import numpy as np
import pytest
from pi_heif import HeifImageFile
from PIL import ExifTags, Image, ImageOps

from tests.support.models import blob_picture, encode, png_header
from yoloserve.service.errors import RequestError, TooLarge, Unsupported
from yoloserve.service.imaging.decode import open_image


@pytest.fixture
def read(shared):
    return lambda name: open_image((shared / "data/images" / name).read_bytes()).decode()


def difference(a, b):
    return np.abs(a.astype(int) - b).mean()


def test_every_ordinary_file_is_upright_and_looks_as_pillow_shows_it(shared, read):
    folder = shared / "data/images"
    listed = re.findall(
        r"^\| `(.*?)` .*?\| (\d+) x (\d+) \|", (folder / "README.md").read_text(), re.M
    )
    assert len(listed) == len(list(folder.iterdir())) - 1
    for name, width, height in listed:
        if name == "jpeg_12bit.jpg":
            continue
        opener = HeifImageFile if name.endswith((".heic", ".heif")) else Image.open
        picture, shown = read(name), ImageOps.exif_transpose(opener(folder / name))
        assert (picture.shape, picture.dtype) == ((int(height), int(width), 3), np.uint8), name
        deep = shown.mode.startswith("I;16")  # Pillow would clip these
        expected = np.array(shown)[..., None] >> 8 if deep else np.array(shown.convert("RGB"))
        assert difference(picture, expected) < 2, name
        grey = open_image((folder / name).read_bytes()).decode(channels=1)
        assert difference(grey[..., 0], cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)) < 4, name


def test_files_of_one_scene_agree(shared, read):
    for number in range(2, 9):
        assert difference(read(f"exif_{number}.jpg"), read("exif_1.jpg")) < 5
    assert difference(read("webp_exif_6.webp"), read("avif_plain.avif")) < 8
    for path in (shared / "data/images").glob("scene_*"):
        reference = read("scene_reference.png")
        if "gray" in path.name:
            reference = cv2.cvtColor(reference, cv2.COLOR_RGB2GRAY)[..., None]
        assert difference(read(path.name), reference) < (40 if "cmyk" in path.name else 8), path


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_of_a_webp(orientation):
    stored, file, exif = Image.effect_noise((5, 3), 99).convert("RGB"), io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored.save(file, "WEBP", lossless=True, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(file))
    np.testing.assert_array_equal(open_image(file.getvalue()).decode(), upright)


def test_a_12_bit_jpeg_is_unsupported(read):
    with pytest.raises(Unsupported, match="8-bit JPEG"):
        read("jpeg_12bit.jpg")


@pytest.mark.parametrize("suffix", [".png", ".webp", ".tiff"])
def test_alpha_is_dropped(suffix):
    half_clear_red = np.full((8, 8, 4), (0, 0, 255, 128), np.uint8)
    assert (open_image(encode(half_clear_red, suffix)).decode() == (255, 0, 0)).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp", ".avif", ".gif", ".jp2"])
def test_a_file_cut_in_half_says_so(suffix):
    data = encode(np.random.default_rng(0).integers(0, 255, (200, 300, 3), np.uint8), suffix)
    with pytest.raises(RequestError, match="damaged or cut short"):
        open_image(data[: len(data) // 2]).decode()


def test_nothing_and_text_say_so():
    with pytest.raises(RequestError, match="empty"):
        open_image(b"")
    with pytest.raises(Unsupported):
        open_image(b"hello")


def test_the_pixel_limit_needs_only_the_header():
    with pytest.raises(TooLarge, match="30000 x 30000"):
        open_image(png_header(30000, 30000))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "JPEG2000"])
@pytest.mark.filterwarnings("error")
def test_pillows_pixel_limit_does_not_apply(kind, monkeypatch):
    file, frames = io.BytesIO(), [Image.new("RGB", (60, 40), colour) for colour in ("red", "blue")]
    animated = {"append_images": frames[1:], "disposal": 2} if kind == "GIF" else {}
    frames[0].save(file, kind, **animated)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert difference(open_image(file.getvalue()).decode(), np.array(frames[0])) < 3


SETTINGS_STAY = """
import sys, warnings
import cv2, pi_heif
from PIL import Image

def settings():
    level, threads = cv2.utils.logging.getLogLevel(), cv2.getNumThreads()
    ignored = [rule for rule in warnings.filters if "PIL" in str(rule)]
    heif = "HEIF" in Image.OPEN, pi_heif.options.THUMBNAILS
    return Image.MAX_IMAGE_PIXELS, level, threads, ignored, heif

def watch(frame, event, argument):
    if Image.MAX_IMAGE_PIXELS != before[0] or cv2.utils.logging.getLogLevel() != before[1]:
        changed_meanwhile.append(frame.f_code)

before, changed_meanwhile = settings(), []
import threading
threading.setprofile(watch)
from yoloserve.service import Detector
detector = Detector(sys.argv[1], backend="cpu")
assert len(detector.detect(sys.argv[2]).detections) == 1
assert (settings(), changed_meanwhile) == (before, [])
"""


def test_the_library_leaves_its_users_program_as_it_was(blobs, tmp_path):
    (tmp_path / "photo.png").write_bytes(encode(blob_picture((0, 1, 1))))
    subprocess.run([sys.executable, "-c", SETTINGS_STAY, blobs, tmp_path / "photo.png"], check=True)
