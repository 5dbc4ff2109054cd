"""One HTML file with the table, the charts and the traced responses. It has no script, and loads nothing."""

import json
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import jinja2

from ..utils.cache import write_atomically
from . import table, traces
from .charts import Chart, Point
from .store import Run


def write_report(path: Path, runs: Sequence[Run], curves: Mapping[str, list[Point]]) -> None:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.globals.update(Chart=Chart, table=table, traces=traces, enumerate=enumerate)
    environment.filters["as_json"] = lambda value, indent=None: json.dumps(value, indent=indent, ensure_ascii=False)
    template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
    page = template.render(groups=table.by_benchmark(runs), curves=curves)
    write_atomically(path, lambda draft: draft.write_text(page, encoding="utf-8", errors="replace"))
