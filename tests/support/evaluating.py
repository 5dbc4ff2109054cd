"""Runs the evaluation commands in this process."""

import json
import signal
from importlib.util import find_spec
from unittest import mock

import pytest

from hyrea_plugins import cli
from hyrea_plugins.evaluation.store import read_runs

QUESTIONS = [f"Is {number} the answer?" + " Then we add two." * (number % 3) for number in range(8)]
ENGINES = ["transformers", pytest.param("vllm", marks=pytest.mark.skipif(not find_spec("vllm"), reason="no vLLM"))]
SMALL = ["--dtype", "float32", "--max-tokens", 20, "--batch-size", 3, "--gpu-memory-utilization", 0.1]


def hyrea(*words):
    with mock.patch.object(signal, "signal"):  # leave pytest's handlers alone
        return cli.main(list(map(str, words)))


def evaluate(folder, *words, engine="transformers", questions=QUESTIONS, status=0):
    """Returns all finished runs in the folder."""
    rows = [{"question": question, "answer": 1 + number % 2} for number, question in enumerate(questions)]
    (folder / "own.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert hyrea("eval", "-b", folder / "own.jsonl", "-o", folder / "out", "--engine", engine, *SMALL, *words) == status
    return None if status else read_runs(folder / "out")


def responses(run):
    return [run.results[row].response for row in sorted(run.results)]
