"""Builds the cold start's rows: spans in place of steps, and the weighted targets of the loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..method.spec import Spec
from ..utils.padding import pad_rows
from .curriculum import ColdStartOptions, TokenRange

IGNORE_INDEX = -100  # transformers' label for a token that is not learned


@dataclass(frozen=True)
class Example:
    """The output at `target_positions[i]` learns `target_ids[i]` with weight `target_weights[i]`."""

    input_ids: list[int]
    target_positions: list[int]
    target_ids: list[int]
    target_weights: list[float]


def make_example(
    input_ids: Sequence[int],
    labels: Sequence[int],
    replaced: Sequence[TokenRange],
    spec: Spec,
    options: ColdStartOptions,
) -> Example:
    """Puts a span in place of each range.

    Text has weight 1 and the two switch tokens `switch_weight`. `<latent>` is never a target. With readout, the
    position that produces a latent learns its slice of the replaced tokens, which share `readout_weight`.
    """
    example = Example([], [], [], [])

    def append(token: int, targets: Sequence[int], weight: float) -> None:
        if weight and targets and example.input_ids:
            example.target_positions.extend([len(example.input_ids) - 1] * len(targets))
            example.target_ids.extend(targets)
            example.target_weights.extend([weight / len(targets)] * len(targets))
        example.input_ids.append(token)

    def append_text(start: int, end: int) -> None:
        shift = len(example.input_ids) - start - 1
        learned = [at for at in range(max(start, 1), end) if labels[at] != IGNORE_INDEX]
        example.target_positions.extend([at + shift for at in learned])
        example.target_ids.extend([labels[at] for at in learned])
        example.target_weights.extend([1.0] * len(learned))
        example.input_ids.extend(input_ids[start:end])

    done, count = 0, spec.latents_per_span
    for start, end in replaced:
        append_text(done, start)
        append(spec.start_id, [spec.start_id], options.switch_weight)
        for part in range(count):
            first, last = (start + (end - start) * edge // count for edge in (part, part + 1))
            append(spec.latent_id, input_ids[first:last], options.readout_weight)
        append(spec.end_id, [spec.end_id], options.switch_weight)
        done = end
    append_text(done, len(input_ids))
    return example


def collate(examples: Sequence[Example]) -> dict[str, torch.Tensor]:
    """The arguments of `cold_start_loss`. Target positions index the flattened [batch, length]."""
    input_ids, attention_mask = pad_rows([example.input_ids for example in examples])
    width = input_ids.shape[1]
    positions = [np.array(example.target_positions) + row * width for row, example in enumerate(examples)]
    return {
        "input_ids": input_ids,
        "attention_mask": attention_mask,
        "target_positions": torch.from_numpy(np.concatenate(positions)).long(),
        "target_ids": torch.from_numpy(np.concatenate([example.target_ids for example in examples])).long(),
        "target_weights": torch.from_numpy(np.concatenate([example.target_weights for example in examples])).float(),
    }
