"""Draws the web page's sample: a loading bay, with codes on its parcels and signs on its wall."""

import argparse
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from . import barcodes, fixtures, symbols
from .chance import Colour
from .drawing import blend, fill, noise, shade, write
from .placement import paste, shift
from .symbols import Symbol

WIDTH, HEIGHT = 1920, 1280  # Drawn at twice the final size.
RACK, FLOOR = 1290, 1040  # The rack's right edge, and the foot of the wall.
VANISHING_POINT = np.array([900, -150])
PAPER, INK = (246, 249, 250), (30, 27, 26)
OUTPUT = Path(__file__).parents[2] / "service" / "web" / "sample.jpg"


def stamp(image: np.ndarray, symbol: Symbol, x: int, y: int, pitch: int, height: int = 0) -> None:
    ink = symbol.modules.repeat(height or pitch, 0).repeat(pitch, 1)
    image[y : y + ink.shape[0], x : x + ink.shape[1]][ink] = INK


def shipping_label() -> np.ndarray:
    label = fill(500, 400, PAPER)
    cv2.rectangle(label, (0, 0), (500, 56), INK, -1)
    write(label, "EXPRESS  24 H", (24, 41), 34, PAPER, 700)
    for n, line in enumerate(("Goods inward", "12 Harbour Road", "Northport 4021", "2.4 kg")):
        write(label, line, (24, 106 + 36 * n), 26, INK, 400 if n else 700)
    stamp(label, symbols.qr("yoloserve parcel 4021"), 320, 80, 6)
    stamp(label, symbols.barcode(barcodes.code_128("402100731958"), ""), 48, 262, 4, 92)
    write(label, "4021 0073 1958", (150, 385), 26, INK)
    return label


def product_label(title: str, digits: str) -> np.ndarray:
    label, digits = fill(360, 250, PAPER), barcodes.with_check_digit(digits)
    write(label, title, (36, 44), 28, INK, 700)
    stamp(label, symbols.barcode(barcodes.ean(digits), digits), 37, 64, 3, 132)
    write(label, f"{digits[0]}  {digits[1:7]}  {digits[7:]}", (46, 230), 30, INK)
    return label


def square_label(symbol: Symbol, pitch: int, caption: str) -> np.ndarray:
    side = len(symbol.modules) * pitch + 56
    label = fill(side, side + 30, PAPER)
    stamp(label, symbol, 28, 28, pitch)
    write(label, caption, (28, side + 12), 26, INK, 600)
    return label


def stick(picture: np.ndarray, label: np.ndarray, x: int, y: int, degrees: float) -> None:
    turn = np.vstack([cv2.getRotationMatrix2D((0, 0), degrees, 1), [0, 0, 1]])
    paste(picture, label, shift(x, y) @ turn)


def receding(
    picture: np.ndarray, start: tuple[int, int], end: tuple[int, int], depth: float, colour: Colour
) -> None:
    """Draws the face that runs from an edge towards the vanishing point."""
    edge = np.array([start, end])
    far = edge + (VANISHING_POINT - edge) * depth
    cv2.fillConvexPoly(picture, np.vstack([edge, far[::-1]]).astype(np.int32), colour, cv2.LINE_AA)


def parcel(
    rng: Generator, picture: np.ndarray, box: tuple[int, int, int, int], card: Colour
) -> None:
    left, top, right, bottom = box
    shadow = np.zeros((HEIGHT, WIDTH), np.uint8)
    cv2.rectangle(shadow, (left - 6, top), (right + 30, bottom), (130,), -1)
    picture[:] = blend(picture, np.zeros_like(picture), cv2.GaussianBlur(shadow, (0, 0), 20))

    def lit(gain: float) -> Colour:
        return tuple(part * gain for part in card)

    for x in (left, right):
        receding(picture, (x, top), (x, bottom), 0.07, lit(0.7))
    receding(picture, (left, top), (right, top), 0.07, lit(1.14))
    width, height = right - left, bottom - top
    face, middle = fill(width, height, card), width // 2
    cv2.rectangle(face, (middle - 36, 0), (middle + 36, height // 5), lit(0.86), -1)
    receding(picture, (left + middle - 36, top), (left + middle + 36, top), 0.07, lit(1.0))
    gain = np.linspace(1.03, 0.9, height)[:, None] + 0.015 * noise(rng, width, height, 0.95)
    picture[top:bottom, left:right] = shade(face, gain)


def shelf(picture: np.ndarray, y: int) -> None:
    receding(picture, (-200, y), (RACK, y), 0.12, (140, 136, 132))
    for start, end, colour in (
        (0, 62, (28, 112, 226)),
        (0, 7, (80, 160, 250)),
        (54, 62, (18, 76, 165)),
    ):
        cv2.rectangle(picture, (0, y + start), (RACK, y + end), colour, -1)


def room(rng: Generator) -> np.ndarray:
    picture = fill(WIDTH, HEIGHT, (214, 200, 184))
    cv2.rectangle(picture, (0, 0), (RACK - 30, FLOOR), (124, 104, 88), -1)
    cv2.rectangle(picture, (0, FLOOR - 36), (WIDTH, FLOOR), (96, 84, 74), -1)
    cv2.rectangle(picture, (0, FLOOR), (WIDTH, HEIGHT), (138, 136, 134), -1)
    return shade(picture, 1 + 0.02 * noise(rng, WIDTH, HEIGHT, 0.7))


def rack(rng: Generator, picture: np.ndarray) -> None:
    shelf(picture, 1200)
    parcel(rng, picture, (90, 790, 410, 1188), (112, 158, 200))
    parcel(rng, picture, (440, 860, 860, 1188), (150, 140, 50))
    parcel(rng, picture, (890, 770, 1210, 1188), (208, 216, 222))
    shelf(picture, 610)
    parcel(rng, picture, (100, 90, 730, 600), (104, 150, 194))
    parcel(rng, picture, (790, 170, 1190, 600), (118, 164, 205))
    for x in (0, RACK - 56):
        cv2.rectangle(picture, (x, 0), (x + 56, HEIGHT), (140, 78, 28), -1)
        for y in range(30, HEIGHT, 70):
            cv2.ellipse(picture, (x + 28, y), (7, 14), 0, 0, 360, (62, 36, 16), -1, cv2.LINE_AA)

    markers = cv2.aruco.DICT_5X5_100
    stick(picture, shipping_label(), 160, 182, 1.5)
    stick(picture, square_label(symbols.qr("Handle with care"), 9, "SCAN ME"), 838, 272, 5)
    stick(picture, square_label(symbols.aruco(markers, 42), 24, "DOCK 42"), 152, 884, -6)
    stick(picture, product_label("Green tea, 12 tins", "200731958402"), 470, 916, 0)
    stick(picture, square_label(symbols.aruco(markers, 7), 22, "BIN 07"), 940, 900, 2)
    write(picture, "AISLE 4  /  LEVEL 2", (480, 654), 36, PAPER, 700)


def draw() -> np.ndarray:
    rng = np.random.default_rng(0)
    picture = room(rng)
    fixtures.clock(picture, (1500, 230), 150)
    fixtures.traffic_light(picture, (1790, 240), 36)
    fixtures.stop_sign(picture, (1690, 640), 175, FLOOR)
    parcel(rng, picture, (1340, 930, 1770, 1245), (98, 142, 186))
    stick(picture, product_label("Spare parts", "204021007319"), 1372, 976, 2)
    rack(rng, picture)

    across, down = np.meshgrid(np.linspace(-1, 1, WIDTH), np.linspace(-0.8, 1.1, HEIGHT))
    picture = shade(picture, 1.03 - 0.1 * (across**2 + down**2))
    return cv2.resize(picture, (WIDTH // 2, HEIGHT // 2), interpolation=cv2.INTER_AREA)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=OUTPUT)
    settings = [cv2.IMWRITE_JPEG_QUALITY, 84, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    parser.parse_args().output.write_bytes(cv2.imencode(".jpg", draw(), settings)[1].tobytes())


if __name__ == "__main__":
    main()
