"""Writes one HTML file with the table, the charts and the traced responses. It has no script, and loads nothing."""

import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2

from ..utils.cache import write_atomically
from .charts import Chart, Point
from .results_table import TableRow, make_tables
from .store import Run
from .traces import READOUT_TOKENS, split_trace
from .trainer_logs import RewardCurves


def write_report(path: Path, runs: Sequence[Run], curves: RewardCurves) -> None:
    page = _load_template().render(tables=make_tables(runs), curves=curves)
    write_atomically(path, lambda draft: draft.write_text(page, encoding="utf-8", errors="replace"))


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.globals.update(
        Chart=Chart,
        READOUT_TOKENS=READOUT_TOKENS,
        accuracy_points=_accuracy_points,
        interval_corners=_interval_corners,
        split_trace=split_trace,
        enumerate=enumerate,
    )
    environment.filters["as_json"] = _as_json
    return environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))


def _accuracy_points(rows: list[TableRow]) -> list[Point]:
    return [(row.metrics.tokens, row.metrics.accuracy) for row in rows]


def _interval_corners(rows: list[TableRow]) -> list[Point]:
    """For each row, the lower left and then the upper right corner of the box that its two intervals span."""
    corners = []
    for row in rows:
        metrics = row.metrics
        corners.append((metrics.tokens_low or metrics.tokens, metrics.accuracy_low))
        corners.append((metrics.tokens_high or metrics.tokens, metrics.accuracy_high))
    return corners


def _as_json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)
