"""Entropy scoring against a plain forward with no gradient, over the same rows in the same batches."""

import random
from functools import partial
from typing import Any

import torch

from benchmarks.support.common import QWEN_7B, SMALL, VOCABULARY, best_seconds, make_model
from hyrea_plugins.cold_start.entropy import batches_by_length, step_entropies
from hyrea_plugins.utils.padding import pad_rows
from tests.support.meter import Meter

STEP_TOKENS = 20


@torch.no_grad()
def plain(model: Any, rows: list[list[int]]) -> None:
    for batch in batches_by_length(dict(enumerate(map(len, rows)))):
        model(pad_rows([rows[index] for index in batch])[0].to(model.device), use_cache=False)


def main() -> None:
    on_gpu, generator = torch.cuda.is_available(), random.Random(0)
    model = make_model(QWEN_7B, "cuda") if on_gpu else make_model({**SMALL, "vocab_size": 5 * VOCABULARY})
    print("Rows  Lengths    Tokens per second / plain  Peak memory / plain")
    for count, shortest, longest in ((1, 200, 200), (64, 100, 300), (8, 700, 2000)):
        lengths = [generator.randint(shortest, longest) for _ in range(count)]
        rows = [[generator.randrange(VOCABULARY) for _ in range(length)] for length in lengths]
        # The worst case: all but the first token is solution.
        steps = [[(at, min(at + STEP_TOKENS, length)) for at in range(1, length, STEP_TOKENS)] for length in lengths]
        jobs = {"plain": partial(plain, model, rows), "ours": partial(step_entropies, model, rows, steps, model.device)}
        peaks = []
        for job in jobs.values():
            with Meter() as meter:
                job()
            peaks.append(meter.peak)
        seconds = best_seconds(jobs, repeats=2 if count > 1 else 10, warm_up=False)
        ratios = f"{seconds['plain'] / seconds['ours']:25.2f}{peaks[1] / peaks[0]:21.2f}"
        print(f"{count:4}  {f'{shortest}-{longest}':11}{ratios}", flush=True)


if __name__ == "__main__":
    main()
