"""Lays runs out as Table 1 of the paper does, for the terminal and for the report."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .metrics import Metrics, summarize
from .store import Run

HEADINGS = ("Method", "Acc", "95% interval", "#Tokens", "#Switch", "Cut off")
_HASH_CHARACTERS_SHOWN = 6


class TableRow(NamedTuple):
    label: str
    run: Run
    metrics: Metrics

    @property
    def figures(self) -> list[str]:
        """The cells after the label, in the order of `HEADINGS`."""
        metrics = self.metrics
        return [
            f"{metrics.accuracy:.1f}",
            f"{metrics.accuracy_low:.1f} to {metrics.accuracy_high:.1f}",
            f"{metrics.tokens:.1f}",
            f"{metrics.switches:.1f}",
            f"{metrics.cut_off:.1f}%",
        ]


def rows_by_benchmark(runs: Sequence[Run]) -> dict[str, list[TableRow]]:
    """The rows of each benchmark's table, by its title."""
    runs_by_title: dict[str, list[Run]] = {}
    for run in runs:
        title = f"{run.summary['benchmark']['name']}, {run.problem_count:,} problems"
        runs_by_title.setdefault(title, []).append(run)
    return {title: _make_rows(benchmark_runs) for title, benchmark_runs in runs_by_title.items()}


def _make_rows(runs: list[Run]) -> list[TableRow]:
    """Runs that share a label are told apart by the end of their folder's name."""
    label_counts = Counter(run.summary["label"] for run in runs)
    rows = []
    for run in runs:
        label = run.summary["label"]
        if label_counts[label] > 1:
            label = f"{label} [{run.folder.name[-_HASH_CHARACTERS_SHOWN:]}]"
        rows.append(TableRow(label, run, summarize(run)))
    return rows


def format_table(runs: Sequence[Run]) -> str:
    """A plain-text table for each benchmark."""
    tables = []
    for title, rows in rows_by_benchmark(runs).items():
        cells_per_row = [[row.label, *row.figures] for row in rows]
        lines = [title, *_align_columns([HEADINGS, *cells_per_row])]
        timeouts = sum(row.metrics.grader_timeouts for row in rows)
        if timeouts:
            lines.append(f"{timeouts} answers count as wrong because grading them ran out of time.")
        tables.append("\n".join(lines))
    return "\n\n".join(tables)


def _align_columns(cells_per_row: Sequence[Sequence[str]]) -> list[str]:
    """One line for each row, with its label on the left and its figures aligned to the right."""
    widths = [max(len(cells[column]) for cells in cells_per_row) for column in range(len(HEADINGS))]
    label_width, *figure_widths = widths
    lines = []
    for label, *figures in cells_per_row:
        padded_figures = [figure.rjust(width) for figure, width in zip(figures, figure_widths, strict=True)]
        lines.append("  ".join([label.ljust(label_width), *padded_figures]))
    return lines
