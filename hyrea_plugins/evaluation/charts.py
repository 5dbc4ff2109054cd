"""The geometry of the report's charts. `report.html` draws them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

Point = tuple[float, float]

# In pixels.
_LEFT_MARGIN = 52
_RIGHT_MARGIN = 16
_TOP_MARGIN = 22
_BOTTOM_MARGIN = 38
_HEIGHT_PER_Y_STEP = 60
_MIN_LABEL_DISTANCE = 14

_MAX_X_STEPS = 6
_MIN_AXIS_RANGE = 0.1  # so that an axis whose values are all the same still has a step size
_ROUNDING_SLACK = 1e-9


@dataclass(frozen=True)
class Chart:
    """Maps values to the pixels of an SVG image. Each axis runs from its first tick to its last."""

    width: int
    height: int
    x_ticks: list[float]
    y_ticks: list[float]

    @classmethod
    def around(cls, points: Sequence[Point], width: int, height: int) -> Chart:
        """A chart whose axes just take in these points."""
        x_ticks = _ticks([x for x, _ in points], _MAX_X_STEPS)
        y_ticks = _ticks([y for _, y in points], height // _HEIGHT_PER_Y_STEP)
        return cls(width, height, x_ticks, y_ticks)

    @property
    def left(self) -> float:
        return _LEFT_MARGIN

    @property
    def right(self) -> float:
        return self.width - _RIGHT_MARGIN

    @property
    def top(self) -> float:
        return _TOP_MARGIN

    @property
    def bottom(self) -> float:
        return self.height - _BOTTOM_MARGIN

    def x(self, value: float) -> float:
        """The pixel column of a value."""
        return round(self.left + _share_of_axis(value, self.x_ticks) * (self.right - self.left), 1)

    def y(self, value: float) -> float:
        """The pixel row of a value, counted from the top."""
        return round(self.bottom - _share_of_axis(value, self.y_ticks) * (self.bottom - self.top), 1)

    def polyline(self, points: Sequence[Point]) -> str:
        """The `points` attribute of an SVG polyline."""
        return " ".join(f"{self.x(x):g},{self.y(y):g}" for x, y in points)

    def labels(self, points: Sequence[Point]) -> dict[Point, list[int]]:
        """The points' numbers, from 1, by the pixel to write them at. Points too close to tell apart share a label."""
        labels: dict[Point, list[int]] = {}
        for number, (x, y) in enumerate(points, start=1):
            pixel = (self.x(x), self.y(y))
            nearby = [other for other in labels if math.dist(other, pixel) < _MIN_LABEL_DISTANCE]
            label_pixel = nearby[0] if nearby else pixel
            labels.setdefault(label_pixel, []).append(number)
        return labels


def _share_of_axis(value: float, ticks: list[float]) -> float:
    return (value - ticks[0]) / (ticks[-1] - ticks[0])


def _ticks(values: list[float], max_steps: int) -> list[float]:
    """Ticks that enclose the values, at a round distance that cuts their range into at most `max_steps`."""
    min_step = max(max(values) - min(values), _MIN_AXIS_RANGE) / max_steps
    power_of_ten = 10 ** math.floor(math.log10(min_step))
    round_steps = [power_of_ten * factor for factor in (1, 2, 5, 10)]
    step = next(size for size in round_steps if size >= min_step)
    first = math.floor(min(values) / step + _ROUNDING_SLACK)
    last = max(first + 1, math.ceil(max(values) / step - _ROUNDING_SLACK))
    return [step * index for index in range(first, last + 1)]
