"""The things on the sample's wall, which models trained on COCO know."""

import math

import cv2
import numpy as np

from .chance import Colour
from .drawing import FONTS, blend, write

Point = tuple[int, int]
WHITE, BLACK, RED, STEEL = (244, 247, 248), (30, 27, 26), (36, 30, 196), (150, 146, 142)


def cast_shadow(picture: np.ndarray, outline: np.ndarray) -> None:
    shadow = np.zeros(picture.shape[:2], np.uint8)
    cv2.fillConvexPoly(shadow, outline + np.array([16, 16], np.int32), (110,))
    picture[:] = blend(picture, np.zeros_like(picture), cv2.GaussianBlur(shadow, (0, 0), 14))


def towards(centre: Point, radius: float, turns: float) -> Point:
    """A point on a circle, clockwise from its top."""
    angle = math.tau * turns
    return round(centre[0] + radius * math.sin(angle)), round(centre[1] - radius * math.cos(angle))


def polygon(centre: Point, radius: float, sides: int) -> np.ndarray:
    return np.array([towards(centre, radius, (n + 0.5) / sides) for n in range(sides)], np.int32)


def write_centred(
    picture: np.ndarray, text: str, centre: Point, size: int, colour: Colour, weight: int
) -> None:
    width = cv2.getTextSize((0, 0), text, (0, 0), FONTS[0], size, weight)[2]
    write(picture, text, (centre[0] - width / 2, centre[1] + 0.37 * size), size, colour, weight)


def clock(picture: np.ndarray, centre: Point, radius: int) -> None:
    def stroke(turns: float, start: float, end: float, width: int, colour: Colour = BLACK) -> None:
        ends = (towards(centre, share * radius, turns) for share in (start, end))
        cv2.line(picture, *ends, colour, width, cv2.LINE_AA)

    cast_shadow(picture, polygon(centre, radius, 48))
    for share, colour in ((1, BLACK), (0.96, (70, 66, 62)), (0.9, (200, 206, 210)), (0.87, WHITE)):
        cv2.circle(picture, centre, round(share * radius), colour, -1, cv2.LINE_AA)
    for minute in range(60):
        stroke(minute / 60, 0.78, 0.83, 2 if minute % 5 else 5)
    for hour in range(1, 13):
        place = towards(centre, 0.63 * radius, hour / 12)
        write_centred(picture, str(hour), place, radius // 5, BLACK, 600)
    stroke(10.15 / 12, -0.1, 0.45, 11)
    stroke(9 / 60, -0.12, 0.7, 7)
    stroke(36 / 60, -0.18, 0.74, 2, RED)
    cv2.circle(picture, centre, 9, RED, -1, cv2.LINE_AA)


def stop_sign(picture: np.ndarray, centre: Point, radius: int, floor: int) -> None:
    x, y = centre
    cv2.rectangle(picture, (x - 12, y), (x + 12, floor), STEEL, -1)
    cv2.rectangle(picture, (x + 5, y), (x + 12, floor), (104, 100, 98), -1)
    cast_shadow(picture, polygon(centre, radius, 8))
    for share, colour in ((1, WHITE), (0.94, RED)):
        cv2.fillConvexPoly(picture, polygon(centre, share * radius, 8), colour, cv2.LINE_AA)
    # Road signs have narrow letters, and the font has none.
    letters = np.zeros((2 * radius, 3 * radius, 3), np.uint8)
    write_centred(letters, "STOP", (3 * radius // 2, radius), round(0.8 * radius), (255,) * 3, 600)
    ink = cv2.resize(letters[..., 0], (2 * radius, 2 * radius), interpolation=cv2.INTER_AREA)
    face = picture[y - radius : y + radius, x - radius : x + radius]
    face[:] = blend(face, np.full_like(face, WHITE), ink)


def traffic_light(picture: np.ndarray, centre: Point, lamp: int) -> None:
    """It shows red. `lamp` is the radius of each of the three."""
    x, y = centre
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [1.35 * lamp, 3.9 * lamp] + centre
    housing = corners.astype(np.int32)
    cast_shadow(picture, housing)
    cv2.fillConvexPoly(picture, housing, (34, 32, 30))
    cv2.polylines(picture, [housing], True, (34, 32, 30), 18, cv2.LINE_AA)
    for step, colour in ((1, (56, 96, 24)), (0, (24, 84, 116)), (-1, (44, 40, 245))):
        middle = (x, round(y + 2.5 * lamp * step))
        cv2.circle(picture, middle, lamp, colour, -1, cv2.LINE_AA)
        cv2.ellipse(picture, middle, (lamp + 4,) * 2, 0, 160, 380, (72, 68, 64), 7, cv2.LINE_AA)
    glow = np.zeros_like(picture)
    cv2.circle(glow, middle, round(0.7 * lamp), (70, 120, 220), -1)
    picture[:] = cv2.add(picture, cv2.GaussianBlur(glow, (0, 0), 0.45 * lamp))
