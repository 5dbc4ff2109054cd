"""A cold start without what makes it HyRea, in one process: `controls.py CONTROL RECIPE [OVERRIDE ...]`."""

import sys
from collections.abc import Sequence
from typing import Any

import torch

from hyrea_plugins.cold_start import losses as loss
from hyrea_plugins.cold_start.curriculum import TokenRange
from hyrea_plugins.method.spec import require_spec


def without(tokens: Sequence[int], ranges: Sequence[TokenRange]) -> list[int]:
    return [token for at, token in enumerate(tokens) if not any(start <= at < end for start, end in ranges)]


def delete_steps() -> None:
    """The chosen steps are left out, and no span takes their place."""
    from hyrea_plugins.cold_start import dataset as data

    stock = data.make_example

    def make_example(
        input_ids: Sequence[int], labels: Sequence[int], replaced: Sequence[TokenRange], *rest: Any
    ) -> Any:
        return stock(without(input_ids, replaced), without(labels, replaced), [], *rest)

    data.make_example = make_example


def feed_plain_token() -> None:
    """`<latent>` is fed its own embedding. Evaluate such a model in the mode `placeholder`."""
    stock = loss.plan_batch

    def plan_batch(model: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor | None) -> Any:
        is_latent = input_ids == require_spec(model.config).latent_id
        return stock(model, input_ids.masked_fill(is_latent, -1), attention_mask)  # the ids only place the cuts

    loss.plan_batch = plan_batch


CONTROLS = {"deleted": delete_steps, "plain": feed_plain_token}

if __name__ == "__main__":
    from llamafactory.train.tuner import run_exp

    CONTROLS[sys.argv.pop(1)]()
    run_exp()  # not the command line's launcher, whose ranks would start without the control
