"""What INT8 loses: calibrates on half of a COCO dataset's pictures, scores the other, and swaps.

    python -m tools.int8_accuracy MODEL.cfg PICTURES INSTANCES.json [--backend fused]

The model's classes must be the dataset's categories, in the order of their ids.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path

from faster_coco_eval import COCO, COCOeval_faster

from yoloserve.service import Detector
from yoloserve.service.imaging.nms import overlap

SURE, SAME_BOX, USUAL_CONFIDENCE = 0.4, 0.7, 0.25


def detect(detector, paths):
    return {path: detector.detect(path, confidence=0.005, max_detections=None) for path in paths}


def average_precision(dataset, ids, results):
    categories = sorted(dataset.getCatIds())
    rows = [
        {
            "image_id": ids[path],
            "category_id": categories[one.class_id],
            "score": one.confidence,
            "bbox": [one.box.x1, one.box.y1, one.box.x2 - one.box.x1, one.box.y2 - one.box.y1],
        }
        for path, result in results.items()
        for one in result.detections
    ]
    scorer = COCOeval_faster(dataset, dataset.loadRes(rows), "bbox", print_function=lambda *_: None)
    scorer.run()
    return scorer.stats[0]


def share_found_again(expected, actual):
    found = total = 0
    for path, old in expected.items():
        new, is_sure = actual[path], old.scores > SURE
        same = overlap(old.boxes[is_sure, None], new.boxes[None]) > SAME_BOX
        same &= (old.class_ids[is_sure, None] == new.class_ids) & (new.scores > USUAL_CONFIDENCE)
        found, total = found + same.any(axis=1).sum(), total + is_sure.sum()
    return found / total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "pictures", "instances"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--min-agreement", type=float)
    given = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("yoloserve").setLevel(logging.INFO)

    dataset = COCO(str(given.instances))
    ids = {given.pictures.absolute() / one["file_name"]: key for key, one in dataset.imgs.items()}
    paths, actual = sorted(ids), {}
    with Detector(given.model, backend="cpu") as detector:
        expected = detect(detector, paths)
    for calibrating, scored in ((paths[::2], paths[1::2]), (paths[1::2], paths[::2])):
        with tempfile.TemporaryDirectory() as folder:
            for path in calibrating:
                Path(folder, path.name).symlink_to(path)
            started = time.process_time()
            options = {"calibration": folder, "min_agreement": given.min_agreement}
            with Detector(given.model, backend=given.backend, precision="int8", **options) as int8:
                print(f"ready after {time.process_time() - started:.0f} s of CPU time")
                actual |= detect(int8, scored)
    for name, results in (("FP32", expected), ("INT8", actual)):
        print(f"{name} AP {average_precision(dataset, ids, results):.4f}")
    print(f"INT8 finds {share_found_again(expected, actual):.1%} of FP32's boxes above {SURE}")


if __name__ == "__main__":
    main()
