from pathlib import Path

from tests.support.models import blob_picture, encode

STORED = Path(__file__).parent / "stored"
PICTURE = encode(blob_picture((1, 2, 1)))
NUMBER = (int, float)
BOX = {"x1": NUMBER, "y1": NUMBER, "x2": NUMBER, "y2": NUMBER}
DETECTION = {"label": str, "class_id": int, "confidence": NUMBER, "box": BOX}
IMAGE = {"name": str, "width": int, "height": int, "detections": [DETECTION]}
FAILED_IMAGE = {"name": str, "error": str}
FRAME = {
    "frame": int,
    "time": NUMBER,
    "width": 192,
    "height": 128,
    "detections": [DETECTION | {"track_id": (int, type(None))}],
    "events": list,
    "counts": dict,
}


def assert_holds(found, released, where="it"):
    """`found` has all that is in `released`, and may have more keys.

    A type, or a tuple of types, stands for any value of it. `[x]` stands for a list of one or more
    items that each hold `x`. Anything else stands for itself.
    """
    if isinstance(released, dict):
        assert isinstance(found, dict), f"{where} is {found!r}, not a mapping"
        for key, value in released.items():
            assert key in found, f"{where} has lost {key}"
            assert_holds(found[key], value, f"{where}.{key}")
    elif isinstance(released, list):
        assert isinstance(found, list) and found, f"{where} is {found!r}, not a list of items"
        (wanted,) = released
        for index, item in enumerate(found):
            assert_holds(item, wanted, f"{where}[{index}]")
    elif isinstance(released, type | tuple):
        kinds = released if isinstance(released, tuple) else (released,)
        assert type(found) in kinds, f"{where} is {found!r}, not of {released}"
    else:
        assert found == released, f"{where} is {found!r}, not {released!r}"
