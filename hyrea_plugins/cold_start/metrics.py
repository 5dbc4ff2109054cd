"""Adds up what the cold start logs, on the device, between two log lines."""

from collections.abc import Callable, Mapping

import torch

from ..method.spec import Spec

_KINDS = ("text_loss", "switch_loss", "readout_loss")


class Tally:
    def __init__(self, spec: Spec, device: torch.device) -> None:
        self._spec = spec
        self._sums = torch.zeros(len(_KINDS) + 1, 2, device=device)  # each row is a numerator and a denominator

    def add(self, batch: Mapping[str, torch.Tensor], each: torch.Tensor, tokens: torch.Tensor) -> None:
        """`each` has the loss of each target of the batch. `tokens` is [replaced tokens, all tokens of solutions]."""
        ids, weights = batch["target_ids"], batch["target_weights"]
        is_readout = batch["input_ids"].flatten()[batch["target_positions"] + 1] == self._spec.latent_id
        is_switch = (ids == self._spec.start_id) | (ids == self._spec.end_id)
        kinds = torch.stack([~(is_switch | is_readout), is_switch, is_readout])
        self._sums[:-1] += (kinds[:, None] * torch.stack([each * weights, weights])).sum(-1)
        self._sums[-1] += tokens

    def read(self, total: Callable[[torch.Tensor], torch.Tensor]) -> dict[str, float]:
        """The means since the last reading. `total` sums a tensor over the ranks."""
        sums = total(self._sums).tolist()
        self._sums.zero_()
        overall = [sum(column) for column in zip(*sums[:-1], strict=True)]
        named = zip(("loss", *_KINDS, "replaced_share"), (overall, *sums), strict=True)
        return {name: part / whole for name, (part, whole) in named if whole}
