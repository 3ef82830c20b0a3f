"""Where a box will be: a Kalman filter of constant velocity, which goes by seconds."""

import math
from collections.abc import Sequence

# Standard deviations, in sizes of the box, so that they hold near and far alike.
JITTER = 0.06  # of a detected centre
FIRST_SPEED = 8.0  # a second, before anything is known of it
DRIFT = 0.5  # of the speed, over one second

RESIZE_SECONDS = 0.2  # the width and height follow the detections with this delay


class Motion:
    """The filter's two axes have the same noise, so they share one 2 x 2 covariance."""

    def __init__(self, box: Sequence[float]) -> None:
        x1, y1, x2, y2 = box
        self.x, self.y, self.width, self.height = (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1
        self._speed_x = self._speed_y = 0.0
        self._place_variance, self._covariance = JITTER**2, 0.0
        self._speed_variance = FIRST_SPEED**2

    @property
    def box(self) -> tuple[float, float, float, float]:
        across, down = self.width / 2, self.height / 2
        return self.x - across, self.y - down, self.x + across, self.y + down

    @property
    def doubt(self) -> float:
        """The standard deviation of the centre, in sizes of the box."""
        return math.sqrt(self._place_variance)

    def predict(self, seconds: float) -> None:
        self.x += self._speed_x * seconds
        self.y += self._speed_y * seconds
        noise = DRIFT**2 * seconds
        self._place_variance += (
            2 * self._covariance * seconds + (self._speed_variance + noise / 3) * seconds**2
        )
        self._covariance += (self._speed_variance + noise / 2) * seconds
        self._speed_variance += noise

    def correct(self, box: Sequence[float], unseen_seconds: float) -> None:
        x1, y1, x2, y2 = box
        error_x, error_y = (x1 + x2) / 2 - self.x, (y1 + y2) / 2 - self.y
        variance = self._place_variance + JITTER**2
        place_gain, speed_gain = self._place_variance / variance, self._covariance / variance
        self.x += place_gain * error_x
        self.y += place_gain * error_y
        self._speed_x += speed_gain * error_x
        self._speed_y += speed_gain * error_y
        self._speed_variance -= speed_gain * self._covariance
        self._covariance *= 1 - place_gain
        self._place_variance *= 1 - place_gain

        size_gain = 1 - math.exp(-unseen_seconds / RESIZE_SECONDS)
        self.width += size_gain * (x2 - x1 - self.width)
        self.height += size_gain * (y2 - y1 - self.height)
