"""Draws a clip of parcels on two belts, tracks their codes, and keeps a frame of the saved video.

python -m tools.tracking.picture
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from tools.codes import barcodes, symbols
from tools.codes.drawing import fill
from tools.codes.sample import PAPER, stamp
from tools.codes.symbols import Symbol
from yoloserve.service.video.writer import VideoWriter

WIDTH, HEIGHT, RATE, SECONDS = 960, 480, 10, 8
BELTS = ((60, 95), (275, -75))  # the top of each, and its pixels a second
BELT_HEIGHT, SPACING = 175, 290
FLOOR, RAIL, RUBBER, RIB = (176, 172, 168), (120, 116, 112), (58, 55, 54), (66, 63, 62)
OPTIONS = "--model codes --line gate=480,40,480,470 --zone scanner=640,48,930,48,930,247,640,247"
OUTPUT = Path(__file__).parents[2] / "docs" / "tracking.jpg"


def parcel(number: int) -> np.ndarray:
    """Cardboard, tape, and a label with one of the three kinds of code."""
    symbol: Symbol
    if number % 3 == 0:
        symbol, pitch, height = symbols.qr(f"parcel {number}"), 4, 0
    elif number % 3 == 1:
        symbol, pitch, height = symbols.aruco(cv2.aruco.DICT_4X4_50, number), 13, 0
    else:
        symbol, pitch, height = symbols.barcode(barcodes.code_128(f"{4000 + number}"), ""), 2, 62
    rows, columns = np.multiply(symbol.modules.shape, (height or pitch, pitch))
    box = fill(columns + 90, 140, np.add((100, 145, 185), number * 7 % 20).tolist())
    box[64:78] += 22
    top = (len(box) - rows) // 2
    box[top - 10 : top + rows + 10, 32 : columns + 58] = PAPER
    stamp(box, symbol, 45, top, pitch, height)
    return box


def belt(first: int) -> np.ndarray:
    strip = fill(8 * SPACING, BELT_HEIGHT, RUBBER)
    strip[:, np.arange(strip.shape[1]) % 29 < 4] = RIB
    for place in range(8):
        box, top = parcel(first + place), 10 + place * 11 % 16
        strip[top : top + len(box), place * SPACING :][:, : box.shape[1]] = box
    return strip


def frames() -> Iterator[np.ndarray]:
    strips = [belt(0), belt(10)]
    for index in range(RATE * SECONDS):
        picture = fill(WIDTH, HEIGHT, FLOOR)
        for strip, (top, speed) in zip(strips, BELTS, strict=True):
            picture[top - 7 : top + BELT_HEIGHT + 7] = RAIL
            moved = np.roll(strip, speed * index // RATE, axis=1)
            picture[top : top + BELT_HEIGHT] = moved[:, :WIDTH]
        yield cv2.GaussianBlur(picture, (0, 0), 0.6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=OUTPUT)
    output = parser.parse_args().output
    with tempfile.TemporaryDirectory() as folder:
        clip, tracked = Path(folder, "belts.mp4"), Path(folder, "tracked.mp4")
        with VideoWriter(clip, Fraction(RATE)) as writer:
            for index, picture in enumerate(frames()):
                writer.add(writer.convert(picture, picture.shape[1::-1]), index / RATE)
        command = [sys.executable, "-m", "yoloserve.service.cli", "track", clip, "--save", tracked]
        subprocess.run([*command, *OPTIONS.split()], check=True)
        with av.open(str(tracked)) as container:
            *_, last = container.decode(video=0)
    cv2.imwrite(str(output), last.to_ndarray(format="bgr24"), [cv2.IMWRITE_JPEG_QUALITY, 85])


if __name__ == "__main__":
    main()
