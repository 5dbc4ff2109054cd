"""Compares entropy scoring with a plain forward that has no gradient, over the same rows in the same batches."""

from __future__ import annotations

import random
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import torch

from benchmarks.support.models import QWEN_7B, SMALL, VOCAB_SIZE, make_model
from benchmarks.support.timing import Job, best_seconds
from hyrea_plugins.cold_start.entropy import batches_by_length, step_entropies
from hyrea_plugins.cold_start.selection import TokenRange
from hyrea_plugins.utils.padding import pad_rows
from tests.support.meter import Meter

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class Size(NamedTuple):
    row_count: int
    min_length: int
    max_length: int


SIZES = (Size(1, 200, 200), Size(64, 100, 300), Size(8, 700, 2000))
CPU_SHAPE = {**SMALL, "vocab_size": 5 * VOCAB_SIZE}  # about SmolLM2's whole vocabulary
STEP_LENGTH = 20


@torch.no_grad()
def plain_forward(model: PreTrainedModel, rows: list[list[int]]) -> None:
    lengths = {index: len(row) for index, row in enumerate(rows)}
    for batch in batches_by_length(lengths):
        input_ids, _ = pad_rows([rows[index] for index in batch])
        model(input_ids.to(model.device), use_cache=False)


def cut_into_steps(length: int) -> list[TokenRange]:
    """Returns the worst case for scoring: every token but the first is in a step."""
    return [(start, min(start + STEP_LENGTH, length)) for start in range(1, length, STEP_LENGTH)]


def peak_bytes(job: Job) -> int:
    with Meter() as meter:
        job()
    return meter.peak


def main() -> None:
    model = make_model(QWEN_7B, "cuda") if torch.cuda.is_available() else make_model(CPU_SHAPE)
    generator = random.Random(0)
    print("Rows  Lengths    Tokens per second / plain  Peak memory / plain")
    for row_count, min_length, max_length in SIZES:
        lengths = [generator.randint(min_length, max_length) for _ in range(row_count)]
        rows = [[generator.randrange(VOCAB_SIZE) for _ in range(length)] for length in lengths]
        steps = [cut_into_steps(length) for length in lengths]
        jobs: dict[str, Job] = {
            "plain": partial(plain_forward, model, rows),
            "scoring": partial(step_entropies, model, rows, steps, model.device),
        }
        peaks = {name: peak_bytes(job) for name, job in jobs.items()}  # this is also the warm-up
        seconds = best_seconds(jobs, repeats=2 if row_count > 1 else 10, warm_up=False)

        length_range = f"{min_length}-{max_length}"
        speed_ratio = seconds["plain"] / seconds["scoring"]
        memory_ratio = peaks["scoring"] / peaks["plain"]
        print(f"{row_count:4}  {length_range:11}{speed_ratio:25.2f}{memory_ratio:21.2f}", flush=True)


if __name__ == "__main__":
    main()
