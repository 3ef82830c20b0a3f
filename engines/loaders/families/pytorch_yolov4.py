"""pytorch-YOLOv4's `boxes` and `confs`, which `yoloserve export` writes too."""

from ...conventions import Input, Suppression
from ...graph.outputs import DecodedBoxes
from .family import Description, Family
from .file import ForeignFile, Reading


def _fits(file: ForeignFile) -> bool:
    confs = file.outputs.get("confs", ())
    return len(confs) == 3 and file.outputs.get("boxes") == (*confs[:2], 1, 4)


def _describe(file: ForeignFile) -> Description:
    reading = Reading(file.writer(), DecodedBoxes(*file.outputs["confs"][1:]))
    if (
        file.producer == "yoloserve"
    ):  # a tool has dropped our metadata; Darknet's ways are likeliest
        return Description(Input(), reading, Suppression())
    return Description(Input(sampling="opencv"), reading, Suppression(one_label=True))


PYTORCH_YOLOV4 = Family(
    "pytorch-yolov4",
    "boxes (N x K x 1 x 4) and confs (N x K x classes)",
    _fits,
    is_certain=lambda file: True,
    describe=_describe,
)
