"""Writes photos with pasted codes as a COCO dataset, for `eval` and `tools.int8_accuracy`.

The pictures are those that `evaluate` scores, and the labels come from the generator.
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np

from . import CLASSES
from .evaluate import SUFFIXES, paste_codes


def write_dataset(photos: list[Path], folder: Path, rounds: int, seed: int) -> None:
    (folder / "images").mkdir(parents=True)
    images, annotations = [], []
    for number, path in enumerate(photos):
        photo = cv2.imread(str(path))
        for index in range(rounds):
            picture, rows = paste_codes(np.random.default_rng([seed, number, index]), photo)
            # The round leads the name, so that every other file in order is every other photo.
            name, image_id = f"{index}-{path.stem}.png", len(images) + 1
            cv2.imwrite(str(folder / "images" / name), picture)
            height, width = picture.shape[:2]
            images.append({"id": image_id, "file_name": name, "width": width, "height": height})
            for class_id, x1, y1, x2, y2 in rows.tolist():
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": image_id,
                        "category_id": int(class_id) + 1,
                        "bbox": [x1, y1, x2 - x1, y2 - y1],
                        "area": (x2 - x1) * (y2 - y1),
                        "iscrowd": 0,
                    }
                )
    categories = [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)]
    dataset = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "instances.json").write_text(json.dumps(dataset))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of photos without codes")
    parser.add_argument("output", type=Path, help="gets images/ and instances.json")
    parser.add_argument("--rounds", type=int, default=3, help="pasted pictures for each photo")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    photos = sorted(path for path in given.photos.glob("*") if path.suffix.lower() in SUFFIXES)
    if not photos:
        parser.error(f"{given.photos} holds no JPEG or PNG files")
    write_dataset(photos, given.output, given.rounds, given.seed)


if __name__ == "__main__":
    main()
