"""Builds a training example: spans in place of steps, and the tokens that each position learns to predict."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypedDict

import numpy as np
import torch

from ..method.spec import Spec
from ..utils.padding import pad_rows
from .options import ColdStartOptions
from .selection import TokenRange

IGNORE_INDEX = -100  # transformers' label for a token that is not learned


class TargetKind(IntEnum):
    """The term of the loss that a target belongs to."""

    TEXT = 0  # a visible token of the solution
    SWITCH = 1  # `<start-latent>` or `<end-latent>`
    READOUT = 2  # a replaced token, predicted from the hidden state that becomes its latent


@dataclass(frozen=True)
class Example:
    """The output at `target_positions[i]` learns `target_ids[i]`. A position may have several targets, or none."""

    input_ids: list[int] = field(default_factory=list)
    target_positions: list[int] = field(default_factory=list)
    target_ids: list[int] = field(default_factory=list)
    target_weights: list[float] = field(default_factory=list)
    target_kinds: list[int] = field(default_factory=list)

    def add_targets(self, positions: Sequence[int], ids: Sequence[int], weight: float, kind: TargetKind) -> None:
        self.target_positions.extend(positions)
        self.target_ids.extend(ids)
        self.target_weights.extend([weight] * len(ids))
        self.target_kinds.extend([kind.value] * len(ids))


class Batch(TypedDict):
    """Padded examples, with all their targets end to end."""

    input_ids: torch.Tensor  # [batch, length]
    attention_mask: torch.Tensor  # [batch, length]
    target_positions: torch.Tensor  # [targets], ascending, into the flattened [batch, length]
    target_ids: torch.Tensor  # [targets]
    target_weights: torch.Tensor  # [targets]
    target_kinds: torch.Tensor  # [targets]


def make_example(
    input_ids: Sequence[int], labels: Sequence[int], spans: Sequence[TokenRange], spec: Spec, options: ColdStartOptions
) -> Example:
    """Replaces each of the token ranges in `spans` with a span.

    Text has weight 1, and the two switch tokens have `switch_weight`. `<latent>` is never a target (equation 5 of the
    paper). With readout, the position before a latent learns that latent's slice of the replaced tokens, which share
    `readout_weight` equally.
    """
    example = Example()

    def append_text(start: int, end: int) -> None:
        learned = [index for index in range(max(start, 1), end) if labels[index] != IGNORE_INDEX]
        shift = len(example.input_ids) - start
        positions = [index + shift - 1 for index in learned]  # each token is predicted by the one before it
        example.add_targets(positions, [labels[index] for index in learned], 1.0, TargetKind.TEXT)
        example.input_ids.extend(input_ids[start:end])

    def append_marker(marker_id: int, target_ids: Sequence[int], weight: float, kind: TargetKind) -> None:
        """The position before the marker learns `target_ids`."""
        if weight and target_ids and example.input_ids:
            positions = [len(example.input_ids) - 1] * len(target_ids)
            example.add_targets(positions, target_ids, weight / len(target_ids), kind)
        example.input_ids.append(marker_id)

    text_start = 0
    for start, end in spans:
        append_text(text_start, start)
        append_marker(spec.start_id, [spec.start_id], options.switch_weight, TargetKind.SWITCH)
        for replaced_ids in _split_evenly(input_ids[start:end], spec.latents_per_span):
            append_marker(spec.latent_id, replaced_ids, options.readout_weight, TargetKind.READOUT)
        append_marker(spec.end_id, [spec.end_id], options.switch_weight, TargetKind.SWITCH)
        text_start = end
    append_text(text_start, len(input_ids))
    return example


def collate(examples: Sequence[Example]) -> Batch:
    input_ids, attention_mask = pad_rows([example.input_ids for example in examples])
    length = input_ids.shape[1]
    positions = [np.array(example.target_positions) + row * length for row, example in enumerate(examples)]
    return Batch(
        input_ids=input_ids,
        attention_mask=attention_mask,
        target_positions=_concatenate(positions).long(),
        target_ids=_concatenate([example.target_ids for example in examples]).long(),
        target_weights=_concatenate([example.target_weights for example in examples]).float(),
        target_kinds=_concatenate([example.target_kinds for example in examples]).long(),
    )


def _split_evenly(ids: Sequence[int], parts: int) -> list[Sequence[int]]:
    return [ids[len(ids) * part // parts : len(ids) * (part + 1) // parts] for part in range(parts)]


def _concatenate(rows: Sequence[Sequence[float] | np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(np.concatenate(rows))
