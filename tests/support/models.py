"""Darknet models that the tests make for themselves."""

import shutil
import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np

from yoloserve.engines.loaders.darknet.cfg import read_cfg
from yoloserve.engines.loaders.darknet.layers import BUILDERS
from yoloserve.engines.loaders.darknet.stack import FeatureMap, Stack

CELL, WIDTH, HEIGHT = 32, 192, 128
BGR = [(0, 0, 255), (0, 255, 0), (255, 0, 0)]

# The stock cfgs for which the test data holds Darknet's answers, with synthetic weights.
ANSWERED_CFGS = """yolov3 yolov3-spp yolov3-tiny yolov3-tiny-prn yolov4 yolov4-csp yolov4-csp-swish
    yolov4-csp-x-swish yolov4-p5 yolov4-p6 yolov4-tiny yolov4-tiny-3l yolov4x-mish yolov7
    yolov7-tiny""".split()  # noqa: SIM905

BLOBS = f"""[net]
width={WIDTH}
height={HEIGHT}
channels=3

[local_avgpool]
size={CELL}
stride={CELL}
padding=0

[convolutional]
filters=3
size=1
activation=mish

[convolutional]
filters=8
size=1
activation=linear

[yolo]
classes=3
num=1
anchors={CELL},{CELL}
"""


def write_weights(path, *arrays):
    data = b"".join(np.asarray(array, "<f4").tobytes() for array in arrays)
    path.write_bytes(struct.pack("<3iQ", 0, 2, 5, 0) + data)


def write_blob_model(folder, name="blobs", labels=("red", "green", "blue")):
    """A model with set weights that finds the squares of `blob_picture`, as classes 0, 1 and 2.

    It cuts any picture into 6 x 4 cells, and reports each cell that is red, green or blue. The
    brighter the cell, the higher its score: about 0.99 at full brightness, and 0.5 at 60%.
    """
    cfg = folder / f"{name}.cfg"
    cfg.write_text(BLOBS)
    head = np.vstack([np.zeros((4, 3)), np.full((1, 3), 1.2), 4 * np.eye(3) - 2])
    bias = [0, 0, 0, 0, -7.2, -4, -4, -4]
    write_weights(cfg.with_suffix(".weights"), np.zeros(3), 10 * np.eye(3), bias, head)
    cfg.with_suffix(".names").write_text("\n".join(labels) + "\n", "utf-8")
    return cfg


def blob_picture(*squares, scale=1):
    """A black BGR picture of 192 x 128 times `scale`.

    Each square is (class, column, row) or (class, column, row, brightness).
    """
    side = CELL * scale
    picture = np.zeros((HEIGHT * scale, WIDTH * scale, 3), np.uint8)
    for kind, column, row, *brightness in squares:
        cell = picture[row * side : (row + 1) * side, column * side : (column + 1) * side]
        cell[:] = np.multiply(BGR[kind], brightness or 1)
    return picture


def encode(picture, suffix=".png"):
    return cv2.imencode(suffix, picture)[1].tobytes()


def png_header(width, height):
    """A PNG that stops where its pixels would begin."""
    header = b"IHDR" + struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">2I", zlib.crc32(header), 9) + b"IDAT"
    )


def write_random_model(folder, text, name="random", seed=0, weights=(0, 0.1)):
    """Any cfg, with weights in a range. Batch norm needs a positive one for its variances."""
    cfg = folder / f"{name}.cfg"
    cfg.write_text(text)
    net, *sections = read_cfg(cfg)
    stack = Stack(FeatureMap("x", *(net.integer(key) for key in ("channels", "height", "width"))))
    for section in sections:
        stack.layers.append(BUILDERS[section.kind](section, stack))
    count = sum(claim.count for claim in stack.claims)
    write_weights(cfg.with_suffix(".weights"), np.random.default_rng(seed).uniform(*weights, count))
    return cfg


def write_stock_model(shared, folder, name, seed=0):
    """One of Darknet's own cfgs, with well-scaled random weights."""
    cfg = folder / f"{name}.cfg"
    shutil.copyfile(shared / "data/cfg" / cfg.name, cfg)
    script, weights = shared / "synthetic_weights.py", cfg.with_suffix(".weights")
    subprocess.run([sys.executable, script, cfg, weights, str(seed)], check=True)
    return cfg


def with_scans(picture, count):
    """A progressive JPEG whose last scan is repeated until it has `count`, of at least 10."""
    data = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_PROGRESSIVE, 1])[1].tobytes()
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    return data[:-2] + last_scan * (count - 10) + data[-2:]
