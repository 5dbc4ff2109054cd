"""The decoding rule, for every engine.

The model chooses `<start-latent>`; the rest of the span is forced. Outside a span, `<latent>` and `<end-latent>` are
never sampled. A row's `depth` is how many tokens of an open span it has: 0 in text.
"""

import math

import torch

from .spec import Spec

CERTAIN = 1e4  # a logit that leaves the others no probability, and that float16 can hold


class DecodingRule:
    """Tensor operations of fixed shape only: nothing here waits for the device."""

    def __init__(self, spec: Spec, device: torch.device) -> None:
        self.spec = spec
        self._columns = torch.tensor([spec.latent_id, spec.end_id], device=device)
        self._forced = torch.tensor([-1, *spec.span[1:]], device=device)  # [depth]
        self._logits = torch.where(self._forced[:, None] == self._columns, CERTAIN, -math.inf)  # [depth, 2]

    def advance(self, depth: torch.Tensor, token: torch.Tensor) -> torch.Tensor:
        """The depth after one more token. All are [rows]."""
        deeper = (depth + 1).clamp_(max=self.spec.latents_per_span + 1)
        return torch.where(token == self.spec.latent_id, deeper, token == self.spec.start_id)

    def constrain_(self, logits: torch.Tensor, depth: torch.Tensor) -> torch.Tensor:
        """Applies the rule to `logits`, [rows, vocabulary], in place. A forced token gets log-probability 0."""
        return logits.index_copy_(1, self._columns, self._logits[depth].to(logits.dtype))

    def overrule_(self, sampled: torch.Tensor, depth: torch.Tensor) -> None:
        """Forces `sampled`, [rows], in place, against sampler settings that act after `constrain_`."""
        sampled.copy_(torch.where(depth > 0, self._forced[depth], sampled))
