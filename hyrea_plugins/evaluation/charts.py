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
_MIN_AXIS_RANGE = 0.1  # so that an axis whose values are all 0 still has a step size
_ROUNDING_SLACK = 1e-9


@dataclass(frozen=True)
class Chart:
    """Maps values to the pixels of an SVG image. Each axis runs from 0 to its last tick."""

    width: int
    height: int
    x_ticks: list[float]
    y_ticks: list[float]

    @classmethod
    def around(cls, points: Sequence[Point], width: int, height: int) -> Chart:
        """A chart whose axes are long enough for these points."""
        x_ticks = _ticks(max(x for x, _ in points), _MAX_X_STEPS)
        y_ticks = _ticks(max(y for _, y in points), height // _HEIGHT_PER_Y_STEP)
        return cls(width, height, x_ticks, y_ticks)

    def x(self, value: float) -> float:
        """The pixel column of a value."""
        plot_width = self.width - _LEFT_MARGIN - _RIGHT_MARGIN
        return round(_LEFT_MARGIN + value / self.x_ticks[-1] * plot_width, 1)

    def y(self, value: float) -> float:
        """The pixel row of a value, counted from the top."""
        plot_height = self.height - _TOP_MARGIN - _BOTTOM_MARGIN
        return round(self.height - _BOTTOM_MARGIN - value / self.y_ticks[-1] * plot_height, 1)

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


def _ticks(largest: float, max_steps: int) -> list[float]:
    """Ticks from 0 to `largest` or just past it, in at most `max_steps` steps of a round size."""
    min_step = max(largest, _MIN_AXIS_RANGE) / max_steps
    power_of_ten = 10 ** math.floor(math.log10(min_step))
    round_steps = [power_of_ten * factor for factor in (1, 2, 5, 10)]
    step = next(size for size in round_steps if size >= min_step)
    step_count = max(1, math.ceil(largest / step - _ROUNDING_SLACK))
    return [step * index for index in range(step_count + 1)]
