"""Compares a cold start's training step with a stock step on the same tokens, and with a new pass for each latent.

It needs only torch and transformers. On a GPU it runs at Qwen2.5-7B's shape, in bfloat16.
"""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import torch

from benchmarks.support.models import QWEN_7B, SHALLOW, SMALL, SPANS_PER_ROW, SPEC, make_batch, make_model
from benchmarks.support.timing import best_seconds
from hyrea_plugins.cold_start.losses import cold_start_loss
from hyrea_plugins.cold_start.targets import Batch
from hyrea_plugins.latent_forward.rounds import Rounds
from hyrea_plugins.latent_forward.two_pass import TwoPass
from hyrea_plugins.utils.devices import default_device
from tests.support.meter import Meter

if TYPE_CHECKING:
    from transformers import PreTrainedModel

SIZES = ["1x256", "1x2048", "8x256", "8x1024"]
LONG_SIZES = ["1x8000x50", "1x32000x200"]


class Ratios(NamedTuple):
    """The printed columns. Each is relative to the stock step, but for `rerun_time`, which is relative to one pass."""

    one_pass_time: float
    two_pass_time: float
    rerun_time: float
    one_pass_memory: float
    two_pass_memory: float


def rerun_loss(model: PreTrainedModel, input_ids: torch.Tensor) -> torch.Tensor:
    """The naive method: the whole batch runs once for each latent in a row, and once more for the loss."""
    embeddings = model.get_input_embeddings()(input_ids)
    is_latent = input_ids == SPEC.latent_id
    for latent_number in range(1, SPANS_PER_ROW + 1):
        hidden = model.model(inputs_embeds=embeddings, use_cache=False).last_hidden_state
        is_next_latent = is_latent & (is_latent.cumsum(1) == latent_number)
        embeddings = torch.where(is_next_latent[..., None], hidden.roll(shifts=1, dims=1), embeddings)
    return model(inputs_embeds=embeddings, labels=input_ids, use_cache=False).loss


def measure(model: PreTrainedModel, batch: Batch, repeats: int) -> Ratios:
    """Times and meters each method's forward and backward. A method that runs out of GPU memory gives NaN."""
    input_ids = batch["input_ids"]
    rounds = Rounds()
    two_pass = TwoPass()
    methods = {
        "stock": lambda: model(input_ids, labels=input_ids, use_cache=False).loss,
        "one pass": lambda: cold_start_loss(model, batch, rounds).value,
        "two passes": lambda: cold_start_loss(model, batch, two_pass).value,
    }
    spans_per_row = (input_ids[0] == SPEC.start_id).sum()
    if spans_per_row == SPANS_PER_ROW:  # with many more, this would take hours
        methods["rerun"] = lambda: rerun_loss(model, input_ids)

    def training_step(compute_loss: Callable[[], torch.Tensor]) -> None:
        model.zero_grad()
        compute_loss().backward()

    peak_bytes = dict.fromkeys(methods, math.nan)
    seconds = dict.fromkeys([*methods, "rerun"], math.nan)
    jobs_that_fit = {}
    for name, compute_loss in methods.items():
        job = partial(training_step, compute_loss)
        try:
            with Meter() as meter:  # this step is also the warm-up
                seconds.update(best_seconds({name: job}, repeats=1, warm_up=False))
        except torch.OutOfMemoryError:
            continue
        peak_bytes[name] = meter.peak
        jobs_that_fit[name] = job

    if repeats:
        seconds.update(best_seconds(jobs_that_fit, repeats, warm_up=False))
    return Ratios(
        one_pass_time=seconds["one pass"] / seconds["stock"],
        two_pass_time=seconds["two passes"] / seconds["stock"],
        rerun_time=seconds["rerun"] / seconds["one pass"],
        one_pass_memory=peak_bytes["one pass"] / peak_bytes["stock"],
        two_pass_memory=peak_bytes["two passes"] / peak_bytes["stock"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpointing", action="store_true", help="turn gradient checkpointing on, for all methods")
    parser.add_argument("--long", action="store_true", help="long thinking traces; on a CPU, with a shallower model")
    parser.add_argument("--repeats", type=int, default=2, help="with 0, the step that is metered is the one timed")
    parser.add_argument("sizes", nargs="*", metavar="ROWSxLENGTH[xSPANS]")
    args = parser.parse_args()

    device = default_device()
    cpu_shape = SHALLOW if args.long else SMALL
    model = make_model(QWEN_7B if device == "cuda" else cpu_shape, device).train()
    model.config.hyrea = SPEC.to_key()
    if args.checkpointing:
        model.gradient_checkpointing_enable()

    print(f"{'':14}{'time / stock':>22}{'re-running':>12}{'peak memory / stock':>24}")
    print(f"{'batch':14}{'one pass':>10}{'two passes':>12}{'/ one pass':>12}{'one pass':>12}{'two passes':>12}")
    for size in args.sizes or (LONG_SIZES if args.long else SIZES):
        row_count, length, *spans = map(int, size.split("x"))
        spans_per_row = spans[0] if spans else SPANS_PER_ROW
        batch = make_batch(row_count, length, device, spans_per_row, model.config.vocab_size)
        ratios = measure(model, batch, args.repeats)
        print(f"{size:12}" + "".join(f"{ratio:12.2f}" for ratio in ratios), flush=True)


if __name__ == "__main__":
    main()
