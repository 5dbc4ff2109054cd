"""Trains a control: a cold start whose latents cannot carry anything. It runs in one process.

    python benchmarks/controls.py deleted|plain RECIPE [OVERRIDE ...]

Users run this file by its path, from any directory, so it imports nothing from benchmarks/.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING
from unittest import mock

import torch

from hyrea_plugins.cold_start import dataset
from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.cold_start.selection import TokenRange
from hyrea_plugins.cold_start.targets import Example, make_example
from hyrea_plugins.latent_forward.interface import HiddenStates, LatentForward, Loss, LossFunction
from hyrea_plugins.method.spec import Spec

if TYPE_CHECKING:
    from transformers import PreTrainedModel


def delete_steps() -> AbstractContextManager[object]:
    """Inside this context, a cold start leaves the selected steps out, and no span takes their place."""
    return mock.patch.object(dataset, "make_example", _make_example_without_steps)


def _make_example_without_steps(
    input_ids: Sequence[int], labels: Sequence[int], spans: Sequence[TokenRange], spec: Spec, options: ColdStartOptions
) -> Example:
    return make_example(_without(input_ids, spans), _without(labels, spans), [], spec, options)


def _without(token_ids: Sequence[int], ranges: Sequence[TokenRange]) -> list[int]:
    deleted = {index for start, end in ranges for index in range(start, end)}
    return [token_id for index, token_id in enumerate(token_ids) if index not in deleted]


class NoFeedback(LatentForward):
    """One stock forward, in which `<latent>` is fed its own embedding like any other token."""

    description = "one stock forward, with no feedback"

    def compute_loss(
        self, model: PreTrainedModel, input_ids: torch.Tensor, attention_mask: torch.Tensor, loss_function: LossFunction
    ) -> Loss:
        output = model.get_decoder()(input_ids=input_ids, attention_mask=attention_mask, use_cache=False)
        hidden = output.last_hidden_state.flatten(0, 1)
        positions = torch.arange(len(hidden), device=hidden.device)
        states = HiddenStates(hidden, positions, input_ids.shape, latent_sources=positions.new_empty(0))
        return loss_function(states, model.get_output_embeddings())


def feed_plain_token() -> AbstractContextManager[object]:
    """Inside this context, a cold start trains with `NoFeedback`. Evaluate such a model in the mode `placeholder`."""
    return mock.patch("llamafactory_ext.trainer.choose_forward", return_value=NoFeedback())


CONTROLS = {"deleted": delete_steps, "plain": feed_plain_token}


def main() -> None:
    if len(sys.argv) < 3 or sys.argv[1] not in CONTROLS:
        sys.exit(f"Usage: python {sys.argv[0]} {'|'.join(CONTROLS)} RECIPE [OVERRIDE ...]")
    from llamafactory.train.tuner import run_exp

    control = CONTROLS[sys.argv.pop(1)]  # LLaMA-Factory reads the remaining arguments
    with control():
        run_exp()  # not through `llamafactory-cli`, whose ranks would start without the control


if __name__ == "__main__":
    main()
