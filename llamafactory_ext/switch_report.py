"""At the end of a run, measures whether the model has learned to open spans."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from hyrea_plugins.cold_start.dataset import ScoredRows
from hyrea_plugins.cold_start.switch_rate import MIN_SAMPLED_RATE, describe_switch_rates, switch_probabilities
from hyrea_plugins.method.spec import Spec

from .logs import logger

if TYPE_CHECKING:
    from transformers import Trainer

SAMPLE_ROWS = 64


@torch.no_grad()
def report_switch_rates(trainer: Trainer, training_rows: ScoredRows, spec: Spec) -> dict[str, float]:
    """Logs the rates, and returns them by their names in the run's results. All ranks call this together."""
    args = trainer.args
    rows = training_rows.sample(SAMPLE_ROWS)
    # A sharded model's forward is a collective, so every rank must run as many rows. The extra ones are not counted.
    padded_count = len(rows) + -len(rows) % args.world_size
    trainer.model_wrapped.eval()
    sums = torch.zeros(2, device=args.device)
    for index in range(args.process_index, padded_count, args.world_size):
        row = rows[index % len(rows)]
        start, end = row.solution
        input_ids = torch.tensor([row.input_ids[: end - 1]], device=args.device)
        logits = trainer.model_wrapped(input_ids=input_ids, use_cache=False).logits[0, start - 1 :]
        if index < len(rows):
            sums += switch_probabilities(logits, spec)
    greedy_rate, sampled_rate = (trainer.accelerator.gather(sums[None]).sum(0) / len(rows)).tolist()

    log = logger.info_rank0 if sampled_rate >= MIN_SAMPLED_RATE else logger.warning_rank0
    log(describe_switch_rates(len(rows), greedy_rate, sampled_rate))
    return {"switch_rate_greedy": greedy_rate, "switch_rate_sampled": sampled_rate}
