"""What a model's own framework does before and after the network: its input and its suppression."""

from dataclasses import dataclass
from typing import Literal

# How a picture is fitted into the input. All but `stretch` keep its shape, and pad the rest. They
# differ by under a pixel of the input, which is several in a large picture.
#
#                  sides       place      boxes come back by
#     darknet      truncated   centre     the resized sides, and half of the margin
#     ultralytics  rounded     centre     the resized sides, and the margin as it is
#     yolov5       rounded     centre     the scale before rounding
#     centre       truncated   centre     the same
#     corner       truncated   top left   the same
Fit = Literal["stretch", "darknet", "ultralytics", "yolov5", "centre", "corner"]


@dataclass(frozen=True)
class Input:
    """How a picture becomes the network's input. The defaults are Darknet's."""

    fit: Fit = "stretch"
    padding: float = 127.5  # from 0 to 255
    # Both are bilinear. Darknet's goes from corner to corner in FP32, and OpenCV's from one
    # pixel's centre to another's in 8 bits.
    sampling: Literal["darknet", "opencv"] = "darknet"

    # What the file's own graph takes. graph/inputs.py writes these into the model's network, so
    # that every runner takes planes of RGB in 0..1.
    channels_last: bool = False
    bgr: bool = False
    white: float = 1
    mean: tuple[float, ...] = ()  # by channel, to be subtracted
    std: tuple[float, ...] = ()  # and then to be divided by

    @property
    def is_letterbox(self) -> bool:
        return self.fit != "stretch"


@dataclass(frozen=True)
class Suppression:
    """Which predictions become detections. The defaults are Darknet's."""

    one_label: bool = False  # a box stands only for its best class
    beta: float | None = None  # the exponent of DIoU's distance term; None is plain IoU

    # Limits that were exported with the model, and that a request cannot loosen.
    iou: float | None = None  # takes the place of the request's; 1 for a model that needs no NMS
    agnostic: bool = False
    confidence: float = 0
    most: int | None = None  # detections in a picture
