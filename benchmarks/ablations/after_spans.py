"""A model's loss on the text that follows the replaced steps. Whatever stands in their place, it is the same text."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from hyrea_plugins.cold_start.curriculum import ColdStartOptions, TokenRange, spans_at
from hyrea_plugins.latent_forward.rounds import latent_hidden_states
from hyrea_plugins.method.spec import require_spec
from hyrea_plugins.utils.devices import default_device
from hyrea_plugins.utils.padding import pad_rows

Row = tuple[list[int], list[TokenRange]]  # a prompt with its solution, and the ranges that become spans
BATCH = 32


def held_out_rows(arguments: Sequence[str]) -> list[Row]:
    """The rows of a recipe that have a span at its last stage, by the starting model's entropy."""
    from llamafactory_ext.score import prepare_training, read_recipe

    rows = prepare_training(read_recipe(Path(arguments[0]), arguments[1:]))[0].rows
    options: ColdStartOptions = rows.options
    return [
        (row.input_ids[: row.solution[1]], spans_at(options.max_replaced_steps, row.order, options))
        for row in rows.read(range(len(rows)))
        if row.order
    ]


@torch.no_grad()
def losses_after_spans(checkpoint: Path, rows: Sequence[Row], reading: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's summed loss, and its count of tokens. `reading` is words, latents, placeholders or nothing.

    Markers are left out of the softmax, so a model pays nothing for being ready to switch.
    """
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    model.to(default_device())
    spec, sums, counts = require_spec(model.config), [], []
    filler = {"words": None, "latents": spec.span, "placeholders": spec.span, "nothing": ()}[reading]
    for first in range(0, len(rows), BATCH):
        sequences, targets = zip(*(_fill(*row, filler) for row in rows[first : first + BATCH]), strict=True)
        ids, mask = (each.to(model.device) for each in pad_rows(sequences))
        hidden = latent_hidden_states(model, ids, mask) if reading == "latents" else model.model(ids, mask)[0]
        for own_ids, own_hidden, places in zip(ids, hidden, targets, strict=True):
            logits = model.lm_head(own_hidden[[at - 1 for at in places]])
            logits[:, list(spec.marker_ids)] = -torch.inf
            sums.append(torch.nn.functional.cross_entropy(logits, own_ids[places], reduction="sum").item())
            counts.append(len(places))
    return np.array(sums), np.array(counts)


def _fill(ids: list[int], spans: list[TokenRange], filler: Sequence[int] | None) -> tuple[list[int], list[int]]:
    """The row with `filler` in place of each range, and the places of the text after the first."""
    sequence, places = ids[: spans[0][0]], []
    for (start, end), following in zip(spans, [*(start for start, _ in spans[1:]), len(ids)], strict=True):
        sequence += ids[start:end] if filler is None else filler
        places += range(len(sequence), len(sequence) + following - end)
        sequence += ids[end:following]
    return sequence, places
