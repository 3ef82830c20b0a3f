"""Chooses a file's family, or says why it cannot."""

from collections.abc import Iterable

from ...errors import ModelError
from .family import Family
from .file import ForeignFile
from .pytorch_yolov4 import PYTORCH_YOLOV4
from .tensorrt_demos import TENSORRT_DEMOS
from .ultralytics import ULTRALYTICS
from .yolov5 import YOLOV5, YOLOV7
from .yolox import YOLOX, YOLOX_LEGACY
from .zoo_yolov4 import ZOO_YOLOV4

FAMILIES = {
    family.name: family
    for family in (
        *(ULTRALYTICS, YOLOV5, YOLOV7, YOLOX, YOLOX_LEGACY),
        *(PYTORCH_YOLOV4, ZOO_YOLOV4, TENSORRT_DEMOS),
    )
}
ALIASES = dict.fromkeys(
    ("yolov8", "yolov9", "yolov10", "yolo11", "yolo12", "yolo26"), ULTRALYTICS.name
)


def family_named(name: str) -> Family:
    key = name.strip().lower()
    if family := FAMILIES.get(ALIASES.get(key, key)):
        return family
    raise ModelError(f"--family is {name[:40]!r}; choose from {', '.join(FAMILIES)}")


def recognise(file: ForeignFile, wanted: Family | None) -> Family:
    fitting = [family for family in FAMILIES.values() if family.fits(file)]
    certain = [family for family in fitting if family.is_certain(file)]
    if not fitting:
        raise ModelError(f"{file}. The known layouts are: {_listed(FAMILIES.values())}")
    if wanted:
        allowed = [
            one for one in fitting if not certain or one.layout in {c.layout for c in certain}
        ]
        if wanted not in allowed:
            raise ModelError(
                f"{file}, and is not of the family {wanted.name}, which --family names. It can be "
                f"{' or '.join(one.name for one in allowed)}."
            )
        return wanted
    if len(certain) == 1:
        return certain[0]
    others = ""
    if [shape[2:] for shape in file.outputs.values()] == [(6,)]:
        others = " RT-DETR and DeepStream-Yolo's exports have that shape too, and are not run."
    raise ModelError(
        f"{file}, and neither its metadata nor its graph says how to read those boxes. If it is "
        f"one of these, name that with --family: {_listed(certain or fitting)}{others}"
    )


def _listed(families: Iterable[Family]) -> str:
    return " ".join(f"`{family.name}`: {family.layout}." for family in families)
