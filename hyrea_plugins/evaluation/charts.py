"""The geometry of the report's charts. `report.html` draws them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

Point = tuple[float, float]
LEFT, RIGHT, TOP, BOTTOM = 52, 16, 22, 38  # pixels around the plot


@dataclass(frozen=True)
class Chart:
    width: int
    height: int
    x_ticks: list[float]
    y_ticks: list[float]

    @classmethod
    def around(cls, points: Sequence[Point], width: int, height: int) -> "Chart":
        """Both axes start at 0."""
        return cls(width, height, _ticks(max(x for x, _ in points), 6), _ticks(max(y for _, y in points), height // 60))

    def x(self, value: float) -> float:
        return round(LEFT + value / self.x_ticks[-1] * (self.width - LEFT - RIGHT), 1)

    def y(self, value: float) -> float:
        return round(self.height - BOTTOM - value / self.y_ticks[-1] * (self.height - TOP - BOTTOM), 1)

    def line(self, points: Sequence[Point]) -> str:
        return " ".join(f"{self.x(x):g},{self.y(y):g}" for x, y in points)

    def numbers(self, points: Sequence[Point]) -> dict[Point, list[int]]:
        """Where to write each point's number, from 1. Points that are too close to tell apart share a place."""
        places: dict[Point, list[int]] = {}
        for number, (x, y) in enumerate(points, start=1):
            own = self.x(x), self.y(y)
            places.setdefault(next((each for each in places if math.dist(each, own) < 14), own), []).append(number)
        return places


def _ticks(most: float, steps: int) -> list[float]:
    """At most so many steps of a round size, from 0 to `most` or just past it."""
    rough = max(most, 0.1) / steps
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [step * number for number in range(max(1, math.ceil(most / step - 1e-9)) + 1)]
