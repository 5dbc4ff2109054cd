"""Lays runs out as Table 1 of the paper does, for the terminal and for the report."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .comparison import compare
from .grading import BUILT_IN_GRADER
from .metrics import Metrics, summarize
from .store import Run

_HASH_CHARACTERS_SHOWN = 6
_NOTABLE_CUT_OFF = 10  # percent


class TableRow(NamedTuple):
    label: str
    run: Run
    metrics: Metrics


class Comparison(NamedTuple):
    heading: str
    sentences: list[str]


class ResultsTable(NamedTuple):
    """The runs on one benchmark that have the same number of samples and the same version of one grader."""

    title: str
    rows: list[TableRow]

    @property
    def measure(self) -> str:
        """The word for the mean score."""
        return "accuracy" if self.rows[0].run.summary["user_grader"] is None else "score"

    @property
    def cells(self) -> list[dict[str, str]]:
        """Each row's figures, by heading."""
        is_timed = any(row.run.summary["timing"] for row in self.rows)
        return [{**self._figures(row), **(_times(row.run) if is_timed else {})} for row in self.rows]

    @property
    def notes(self) -> list[str]:
        """What a reader must know about the figures."""
        notes = []
        first = self.rows[0]
        if first.metrics.distinct_problems < first.run.problem_count:
            notes.append(f"The intervals are over {first.metrics.distinct_problems:,} distinct problems.")
        timeouts = sum(row.metrics.grader_timeouts for row in self.rows)
        if timeouts:
            notes.append(f"{timeouts} answers count as wrong because grading them ran out of time.")
        unreadable = sum(row.metrics.unreadable_golds for row in self.rows)
        if unreadable:
            notes.append(f"{unreadable} responses are left out because the grader cannot read their gold answers.")
        if any(row.metrics.cut_off >= _NOTABLE_CUT_OFF for row in self.rows):
            notes.append("Many responses were cut off. A higher --max-tokens may change these results.")
        return notes

    @property
    def comparisons(self) -> list[Comparison]:
        """Each later row against the first."""
        first, *others = self.rows
        return [
            Comparison(f"{row.label} against {first.label}", compare(row.run, first.run, self.measure))
            for row in others
        ]

    def _figures(self, row: TableRow) -> dict[str, str]:
        metrics = row.metrics
        samples = row.run.summary["samples"]
        single_heading = "Acc" if self.measure == "accuracy" else "Score"
        figures = {
            single_heading if samples == 1 else f"avg@{samples}": f"{metrics.accuracy:.1f}",
            "95% interval": f"{metrics.accuracy_low:.1f} to {metrics.accuracy_high:.1f}",
        }
        if samples > 1:
            figures[f"pass@{samples}"] = f"{metrics.pass_at_k:.1f}"
        figures["#Tokens"] = f"{metrics.tokens:.1f}"
        figures["#Switch"] = f"{metrics.switches:.1f}"
        figures["Cut off"] = f"{metrics.cut_off:.1f}%"
        return figures


def _times(run: Run) -> dict[str, str]:
    timing = run.summary["timing"]
    if timing is None:
        return {"Responses/s": "-", "Latency": "-"}
    return {"Responses/s": f"{timing['responses_per_second']:.2f}", "Latency": f"{timing['latency']:.2f} s"}


def make_tables(runs: Sequence[Run]) -> list[ResultsTable]:
    runs_by_title: dict[str, list[Run]] = {}
    for run in runs:
        runs_by_title.setdefault(_title_of(run), []).append(run)
    return [ResultsTable(title, _make_rows(its_runs)) for title, its_runs in runs_by_title.items()]


def _title_of(run: Run) -> str:
    """Runs share a table only if they share this, so the scores of different graders never stand side by side."""
    title = f"{run.summary['benchmark']['name']}, {run.problem_count:,} problems"
    if run.summary["samples"] > 1:
        title += f", {run.summary['samples']} samples each"
    versions = " and ".join(sorted(map(str, run.graders)))
    user_grader = run.summary["user_grader"]
    if user_grader is not None:
        return f"{title}, graded by {Path(user_grader['name']).name} ({versions})"
    return title if versions == BUILT_IN_GRADER else f"{title}, graded by {versions}"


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
    """A plain-text table for each benchmark, and under it each model's comparison with the first."""
    paragraphs = []
    for table in make_tables(runs):
        cells = table.cells
        headings = ["Method", *cells[0]]
        cells_per_row = [[row.label, *figures.values()] for row, figures in zip(table.rows, cells, strict=True)]
        paragraphs.append([table.title, *_align_columns([headings, *cells_per_row])])
        remarks = table.notes
        for heading, sentences in table.comparisons:
            remarks += [f"{heading}:", *(f"  {sentence}" for sentence in sentences)]
        if remarks:
            paragraphs.append(remarks)
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def _align_columns(cells_per_row: Sequence[Sequence[str]]) -> list[str]:
    """One line for each row, with its label on the left and its figures aligned to the right."""
    label_width, *figure_widths = [max(map(len, column)) for column in zip(*cells_per_row, strict=True)]
    lines = []
    for label, *figures in cells_per_row:
        padded_figures = [figure.rjust(width) for figure, width in zip(figures, figure_widths, strict=True)]
        lines.append("  ".join([label.ljust(label_width), *padded_figures]))
    return lines
