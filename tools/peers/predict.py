"""Photos a second through a library's own call, from a file to its boxes.

    python tools/peers/predict.py yoloserve PHOTO.jpg yolov8n.onnx
    python tools/peers/predict.py ultralytics PHOTO.jpg yolov8n.pt

Run the second in an environment that has `ultralytics`. Both use a GPU in FP16 if there is one,
and our thresholds. Ultralytics pads a photo only to a multiple of 32 for a .pt file, which spares
it a third of the work on one of 640 x 428.
"""

import argparse
import time
from collections.abc import Callable

Predict = Callable[[list[str]], int]  # gives the boxes in the last photo


def yoloserve(model: str) -> Predict:
    from yoloserve.service import Detector

    detector = Detector(model)
    return lambda photos: len(detector.detect(photos)[-1].detections)


def ultralytics(model: str) -> Predict:
    import torch
    from ultralytics import YOLO

    yolo = YOLO(model, task="detect")
    options = {"conf": 0.25, "iou": 0.45, "verbose": False}
    options |= {"quantize": 16} if torch.cuda.is_available() else {}
    return lambda photos: len(yolo.predict(photos, **options)[-1].boxes.data.cpu())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["yoloserve", "ultralytics"])
    parser.add_argument("photo")
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--photos", type=int, nargs="+", default=[1, 32], help="in each call")
    given = parser.parse_args()
    predict = globals()[given.library](given.model)
    for count in given.photos:
        photos = [given.photo] * count
        boxes, done = (predict(photos), predict(photos))[-1], 0
        started = time.perf_counter()
        while (seconds := time.perf_counter() - started) < given.seconds:
            predict(photos)
            done += count
        print(f"{given.library}, {count} in a call: {done / seconds:.1f} a second, {boxes} boxes")


if __name__ == "__main__":
    main()
