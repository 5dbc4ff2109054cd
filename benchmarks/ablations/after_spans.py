"""A model's loss on the text that follows the replaced steps. Whatever stands in their place, it is the same text."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from hyrea_plugins.cold_start.selection import TokenRange, spans_at
from hyrea_plugins.latent_forward.rounds import latent_hidden_states
from hyrea_plugins.method.spec import Spec, require_spec
from hyrea_plugins.utils.devices import default_device
from hyrea_plugins.utils.padding import pad_rows

if TYPE_CHECKING:
    from transformers import PreTrainedModel

BATCH_SIZE = 32

# What a model reads in place of the steps. "placeholders" are spans whose `<latent>` is fed its own embedding.
Reading = Literal["words", "latents", "placeholders", "nothing"]


class HeldOutRow(NamedTuple):
    input_ids: list[int]  # a prompt and its solution
    spans: list[TokenRange]  # the ranges that become spans, at least one


class Losses(NamedTuple):
    """Both have one entry for each row."""

    sums: np.ndarray
    token_counts: np.ndarray


class _FilledRow(NamedTuple):
    input_ids: list[int]
    target_positions: list[int]  # of all text after the first replaced step, but for the later replaced steps


def held_out_rows(recipe: Path, overrides: Sequence[str]) -> list[HeldOutRow]:
    """Returns the recipe's rows that have a span at its last stage, by the starting model's entropy."""
    from llamafactory_ext.score import prepare_training, read_recipe

    training, _ = prepare_training(read_recipe(recipe, overrides))
    options = training.rows.options
    held_out = []
    for row in training.rows.read(range(len(training.rows))):
        if row.replacement_order:
            _, solution_end = row.solution
            spans = spans_at(options.last_stage, row.replacement_order, options)
            held_out.append(HeldOutRow(row.input_ids[:solution_end], spans))
    return held_out


@torch.no_grad()
def losses_after_spans(checkpoint: Path, rows: Sequence[HeldOutRow], reading: Reading) -> Losses:
    """Returns the cross-entropy of each row's text after its first replaced step, in float32.

    Markers are left out of the softmax, so a model pays nothing for being ready to switch.
    """
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    model.to(default_device())
    spec = require_spec(model.config)
    filled_rows = [_fill(row, reading, spec) for row in rows]
    sums = []
    for first in range(0, len(filled_rows), BATCH_SIZE):
        sums += _summed_losses(model, filled_rows[first : first + BATCH_SIZE], reading, spec)
    return Losses(np.array(sums), np.array([len(row.target_positions) for row in filled_rows]))


def _fill(row: HeldOutRow, reading: Reading, spec: Spec) -> _FilledRow:
    """Puts what the model is to read in place of each of the row's ranges."""
    starts = [start for start, _ in row.spans]
    text_ends = [*starts[1:], len(row.input_ids)]
    input_ids = row.input_ids[: starts[0]]
    target_positions: list[int] = []
    for (start, end), text_end in zip(row.spans, text_ends, strict=True):
        if reading == "words":
            input_ids += row.input_ids[start:end]
        elif reading != "nothing":
            input_ids += spec.span
        text = row.input_ids[end:text_end]
        target_positions += range(len(input_ids), len(input_ids) + len(text))
        input_ids += text
    return _FilledRow(input_ids, target_positions)


def _summed_losses(model: PreTrainedModel, rows: Sequence[_FilledRow], reading: Reading, spec: Spec) -> list[float]:
    input_ids, attention_mask = pad_rows([row.input_ids for row in rows])
    input_ids = input_ids.to(model.device)
    attention_mask = attention_mask.to(model.device)
    if reading == "latents":
        hidden = latent_hidden_states(model, input_ids, attention_mask)
    else:
        hidden = model.model(input_ids, attention_mask).last_hidden_state

    sums = []
    for index, row in enumerate(rows):
        logits = model.lm_head(hidden[index, [position - 1 for position in row.target_positions]])
        logits[:, list(spec.marker_ids)] = -torch.inf
        target_ids = input_ids[index, row.target_positions]
        sums.append(torch.nn.functional.cross_entropy(logits, target_ids, reduction="sum").item())
    return sums
