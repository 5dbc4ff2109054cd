"""Runs the `hyrea` command in this process, and evaluates tiny models with it."""

import json
import signal
from importlib.util import find_spec
from unittest import mock

import pytest

from hyrea_plugins import cli
from hyrea_plugins.evaluation.store import read_runs

QUESTIONS = [f"Is {number} the answer?" + " Then we add two." * (number % 3) for number in range(8)]
MAX_TOKENS = 20
SMALL_OPTIONS = ["--dtype", "float32", "--max-tokens", MAX_TOKENS, "--batch-size", 3, "--gpu-memory-utilization", 0.1]

needs_vllm = pytest.mark.skipif(not find_spec("vllm"), reason="no vLLM")
ENGINES = ["transformers", pytest.param("vllm", marks=needs_vllm)]


def hyrea(*arguments):
    """Returns the command's exit status."""
    with mock.patch.object(signal, "signal"):  # leave pytest's handlers alone
        return cli.main([str(argument) for argument in arguments])


def gold_of(row):
    """The answers of rows 1, 2, 3 and so on are 1, 2, 1, which are the two that a tiny model can box."""
    return 1 if row % 2 else 2


def evaluate(folder, *arguments, engine="transformers", questions=QUESTIONS, status=0):
    """Runs `hyrea eval` from `folder/own.jsonl` into `folder/out`. On success, returns all finished runs there."""
    benchmark = folder / "own.jsonl"
    output = folder / "out"
    rows = [{"question": question, "answer": gold_of(row)} for row, question in enumerate(questions, start=1)]
    benchmark.write_text("\n".join(map(json.dumps, rows)))
    assert hyrea("eval", "-b", benchmark, "-o", output, "--engine", engine, *SMALL_OPTIONS, *arguments) == status
    return None if status else read_runs(output)


def responses(run):
    """The run's responses as text, in the order of its questions."""
    return [run.results[row].response for row in sorted(run.results)]
