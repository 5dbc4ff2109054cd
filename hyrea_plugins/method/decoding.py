"""The decoding rule, for every engine.

The model chooses `<start-latent>`; the rest of the span is forced. Outside a span, `<latent>` and `<end-latent>` are
never sampled. A row's `depth` is how many tokens of an open span it has: 0 in text.
"""

import math

import torch

from .spec import Spec

CERTAIN = 1e4  # a logit that leaves the others no probability, and that float16 can hold
ZEROS, PLACEHOLDER = CONTROLS = ("zeros", "placeholder")  # what evaluation can feed in place of a latent
_TEXT, _START, _LATENT = range(3)
_SPARE_IDS = 1024  # an adapter may add to the vocabulary


class DecodingRule:
    """The rule as look-up tables, so that it takes few operations, and none that waits for the device."""

    def __init__(self, spec: Spec, vocabulary: int, device: torch.device) -> None:
        full = spec.latents_per_span + 1
        self._kind = torch.full([vocabulary + _SPARE_IDS], _TEXT, device=device)  # [token]
        self._kind[spec.start_id], self._kind[spec.latent_id] = _START, _LATENT
        deeper = (torch.arange(full + 1) + 1).clamp(2, full)  # a prompt's <latent> opens a span, even with no start
        by_kind = [torch.zeros_like(deeper), torch.ones_like(deeper), deeper]
        self._next = torch.stack(by_kind).to(device)  # [kind, depth]

        self._columns = torch.tensor([spec.latent_id, spec.end_id], device=device)
        forced = torch.tensor([-1, *spec.span[1:]], device=device)  # [depth]
        logits = torch.where(forced[:, None] == self._columns, CERTAIN, -math.inf)  # [depth, 2]
        bounds = torch.stack([forced, torch.where(forced < 0, len(self._kind), forced)], dim=1)  # [depth, 2]
        self._logits = {dtype: logits.to(dtype) for dtype in (torch.half, torch.bfloat16, torch.float, torch.double)}
        self._bounds = {dtype: bounds.to(dtype) for dtype in (torch.int32, torch.int64)}

    def advance(self, depth: torch.Tensor, token: torch.Tensor) -> torch.Tensor:
        """The depth after one more token. All are [rows]."""
        return self._next[self._kind.index_select(0, token), depth]

    def constrain_(self, logits: torch.Tensor, depth: torch.Tensor) -> torch.Tensor:
        """Applies the rule to `logits`, [rows, vocabulary], in place. A forced token gets log-probability 0."""
        return logits.index_copy_(1, self._columns, self._logits[logits.dtype].index_select(0, depth))

    def overrule_(self, sampled: torch.Tensor, depth: torch.Tensor) -> None:
        """Forces `sampled`, [rows], in place, against sampler settings that act after `constrain_`."""
        sampled.clamp_(*self._bounds[sampled.dtype].index_select(0, depth).unbind(1))
