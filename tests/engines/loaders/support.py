"""What the tests of the families' files share."""

from tests.support.families import expected_boxes
from tests.support.models import blob_picture
from yoloserve.service import Detector

SQUARES = ((0, 0, 0), (1, 2, 1), (2, 3, 3))
PICTURE, FOUND = blob_picture(*SQUARES), expected_boxes(*SQUARES)


def detect(path, picture=PICTURE, query=None, **options):
    with Detector(path, backend="cpu", **options) as detector:
        return detector.detect(picture, **query or {})
