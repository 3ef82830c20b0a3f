"""Where an object is and will be: a Kalman filter of constant velocity, which goes by seconds.

A detected box is often wrong at one side only. An obstacle cuts it short, or it takes in a
neighbour, and either moves its centre though the object has not moved. So the filter remembers the
object's size. When a box has another size, it goes by the side that is where it was expected.

This is plain Python: for a frame's few boxes, each call of NumPy would cost more than it saves.
"""

import math
from collections.abc import Sequence

# Standard deviations, in sizes of the box, so that they hold near and far alike.
JITTER = 0.06  # of a detected centre
FIRST_STEP = 1.0  # from the first sighting to the second, before anything is known of the speed
DRIFT = 0.5  # of the speed, over one second
SIZE_JITTER = 0.15  # of a detected width or height, as a share of it

LEAST_STEP = 1 / 30  # seconds; frames may come in a bunch, which says nothing of speed
OUTLIER = 3.0  # a box that is off by more standard deviations is a fault, or the start of a turn
TURN = 0.3  # the share of such an error that is put down to a turn
LEAP = 0.15  # an error of more sizes than this is in doubt until the next sighting
EDGE = 5  # a box within this many pixels of the picture's edge is cut by it
ZOOM_SECONDS = 0.2  # the delay where both lengths change
RESIZE_SECONDS, MAX_RESIZE = 1.5, 0.2  # the size follows with this delay, and by this share at most

# A box may be this share of the object's side from where it was expected, and further by OUTLIER
# standard deviations, up to MAX_REACH sizes.
REACH, MAX_REACH = 0.8, 2.5
TAILS = 8.0  # the degrees of freedom of Student's t, which allows for more outliers than a Gaussian
WIDTH_WEIGHT, HEIGHT_WEIGHT = 1.0, 2.0  # in a misfit; a width changes as things turn or stride


class Axis:
    """The centre's place and the object's length, across or down. Variances are in sizes."""

    __slots__ = ("covariance", "length", "place", "place_variance", "speed", "speed_variance")

    def __init__(self, low: float, high: float) -> None:
        self.place, self.length, self.speed = (low + high) / 2, high - low, 0.0
        self.place_variance, self.covariance, self.speed_variance = JITTER**2, 0.0, 0.0

    def predict(self, seconds: float) -> None:
        speed_variance = self.speed_variance or (FIRST_STEP / max(seconds, LEAST_STEP)) ** 2
        noise = DRIFT * DRIFT * seconds
        self.place += self.speed * seconds
        self.place_variance += seconds * (
            2 * self.covariance + (speed_variance + noise / 3) * seconds
        )
        self.covariance += (speed_variance + noise / 2) * seconds
        self.speed_variance = speed_variance + noise

    def reach(self, size: float) -> float:
        """How far from the expected place a box's centre may be."""
        doubt = OUTLIER * math.sqrt(self.place_variance)
        return REACH * self.length + (doubt if doubt < MAX_REACH else MAX_REACH) * size

    def error(self, low: float, high: float, size: float) -> tuple[float, float]:
        """How far the object is from its expected place, in sizes, and the variance of that.

        Each of the box's two sides tells an error, and the smaller one has far more weight.
        """
        half = self.length / 2
        first, second = (low + half - self.place) / size, (high - half - self.place) / size
        variance = self.place_variance + JITTER * JITTER
        doubts = (variance + first * first) / (variance + second * second)
        apart = second - first
        return second - apart / (1 + doubts * doubts), variance + apart * apart / 8

    def misfit(self, low: float, high: float, size: float, length_weight: float) -> float:
        """Twice the negative log-likelihood, and 0 for the very box that was surely expected."""
        error, variance = self.error(low, high, size)
        change = math.log((high - low) / self.length) / SIZE_JITTER
        return math.log(
            (1 + error * error / (TAILS * variance)) ** (TAILS + 1)
            * (1 + change * change) ** length_weight
            * (variance if variance < 1 else 1)
            / (JITTER * JITTER)
        )

    def correct(self, low: float, high: float, size: float, seconds: float, resize: float) -> float:
        """Returns the error of the expected place, in sizes."""
        error, variance = self.error(low, high, size)
        excess = error * error - OUTLIER * OUTLIER * variance
        variance += error * error / (OUTLIER * OUTLIER)  # the further off, the less it is believed
        place_gain, speed_gain = self.place_variance / variance, self.covariance / variance
        self.place += place_gain * error * size
        self.speed += speed_gain * error * size
        self.length += resize * (high - low - self.length)
        self.speed_variance -= speed_gain * self.covariance
        self.covariance *= 1 - place_gain
        self.place_variance *= 1 - place_gain
        if excess > 0:  # if it has turned, the next box is believed
            self.place_variance += TURN * excess
            self.speed_variance += TURN * excess / max(seconds, LEAST_STEP) ** 2
        return error


class Motion:
    """Each box that it is given must have a width and a height."""

    __slots__ = ("_sightings", "_was_off", "has_leapt", "size", "x", "y")

    def __init__(self, box: Sequence[float]) -> None:
        x1, y1, x2, y2 = box
        self.x, self.y = Axis(x1, x2), Axis(y1, y2)
        self.size = math.sqrt(self.x.length * self.y.length)
        self.has_leapt = False  # the last box was far off, and no second one has agreed yet
        self._was_off = False
        self._sightings = 1

    @property
    def box(self) -> tuple[float, float, float, float]:
        x, y, across, down = self.x.place, self.y.place, self.x.length / 2, self.y.length / 2
        return x - across, y - down, x + across, y + down

    def predict(self, seconds: float) -> None:
        if seconds:
            self.x.predict(seconds)
            self.y.predict(seconds)

    def stop(self) -> None:
        self.x.speed = self.y.speed = 0.0

    def misfit(self, box: Sequence[float]) -> float:
        x1, y1, x2, y2 = box
        across = self.x.misfit(x1, x2, self.size, WIDTH_WEIGHT)
        return across + self.y.misfit(y1, y2, self.size, HEIGHT_WEIGHT)

    def is_part(self, box: Sequence[float]) -> bool:
        """Whether the box is this one with a side cut off, as by something in front of it."""
        x1, y1, x2, y2 = box
        shares = (x2 - x1) / self.x.length, (y2 - y1) / self.y.length
        if min(shares) > 1 - JITTER or max(shares) < 1 - SIZE_JITTER:
            return False
        left, top, right, bottom = self.box
        return max(left - x1, top - y1, x2 - right, y2 - bottom) < 2 * JITTER * self.size

    def correct(self, box: Sequence[float], seconds: float, picture: tuple[int, int]) -> None:
        """Take a box that comes `seconds` after the last, in a picture of that width and height."""
        x1, y1, x2, y2 = box
        x, y, size = self.x, self.y, self.size
        width, height = x2 - x1, y2 - y1
        # Two changes of size are real, and are followed at once. What comes nearer or goes away
        # changes in both lengths, and what comes in over the picture's edge grows at one side.
        wider, taller = width / x.length - 1, height / y.length - 1
        if wider * taller > 0 and abs(wider) > SIZE_JITTER < abs(taller):
            zoom = min(wider, taller, key=abs)
            zoom = (zoom - math.copysign(SIZE_JITTER, zoom)) * min(seconds / ZOOM_SECONDS, 1)
            x.length, y.length = x.length * (1 + zoom), y.length * (1 + zoom)
        if x1 < EDGE or x2 > picture[0] - EDGE:
            x.length = width
        if y1 < EDGE or y2 > picture[1] - EDGE:
            y.length = height

        self._sightings += 1
        resize = max(1 / self._sightings, min(seconds / RESIZE_SECONDS, MAX_RESIZE))
        step = math.hypot(x.speed, y.speed) * seconds / size
        error = math.hypot(
            x.correct(x1, x2, size, seconds, resize), y.correct(y1, y2, size, seconds, resize)
        )
        self.has_leapt = error > LEAP and error > step and not self._was_off
        self._was_off = error > LEAP
        self.size = math.sqrt(x.length * y.length)
