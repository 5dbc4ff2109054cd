"""Soft Thinking (Zhang et al., 2025, arXiv:2505.15778), a baseline that needs no training.

While a row thinks, its next input is the probability-weighted mix of the likeliest tokens' embeddings, and the first
of them is shown. Thinking ends with `</think>`, which Cold Stop inserts once the entropy has stayed low for long. A
model that has no such token thinks until Cold Stop, or until it opens its box.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from torch import nn

    from .model import EvaluatedModel
    from .settings import SoftThinkingSettings

# The sampling settings of the authors' runs.
TEMPERATURE = 0.6
TOP_K = 30
TOP_P = 0.95
MIN_P = 0.001

_BOX_WINDOW = 7  # how many of a row's last tokens are searched for `\boxed`


def concept_token(probabilities: torch.Tensor, top_n: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights and the ids of the tokens to mix, both [rows, top_n], likeliest first."""
    weights, token_ids = probabilities.topk(TOP_K)
    weights = weights / weights.sum(-1, keepdim=True)
    within_top_p = weights.cumsum(-1) - weights < TOP_P
    above_min_p = weights >= MIN_P * weights[:, :1]
    weights = (weights * (within_top_p & above_min_p))[:, :top_n]
    return weights / weights.sum(-1, keepdim=True), token_ids[:, :top_n]


class SoftThinker:
    """A logits processor for one call of `generate`. As a context manager, it also replaces the input embeddings."""

    def __init__(
        self, embeddings: nn.Embedding, model: EvaluatedModel, settings: SoftThinkingSettings, batch_size: int
    ) -> None:
        self._embeddings = embeddings
        self._model = model
        self._settings = settings
        self._think_end_id = model.tokenizer.get_added_vocab().get("</think>")
        device = embeddings.weight.device
        self._is_thinking = torch.ones(batch_size, dtype=torch.bool, device=device)
        self._low_entropy_steps = torch.zeros(batch_size, dtype=torch.long, device=device)
        self._recent_ids: list[list[int]] = [[] for _ in range(batch_size)]
        self._mixed_embeddings: torch.Tensor | None = None  # the next input, [rows, 1, hidden]

    def __enter__(self) -> SoftThinker:
        self._hook = self._embeddings.register_forward_hook(self._feed_mixed_embeddings)
        return self

    def __exit__(self, *exception: object) -> None:
        self._hook.remove()

    def __call__(self, input_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        """Forces the token that each thinking row shows, and mixes its next input. `logits` is [rows, vocabulary]."""
        probabilities = (logits / TEMPERATURE).softmax(-1)
        weights, token_ids = concept_token(probabilities, self._settings.top_n)
        is_cold_stop = self._advance_cold_stop(probabilities)

        shown_ids = token_ids[:, 0]
        if self._think_end_id is None:
            stops_thinking = is_cold_stop | self._opens_box(shown_ids)
        else:
            shown_ids = shown_ids.masked_fill(is_cold_stop, self._think_end_id)
            stops_thinking = shown_ids == self._think_end_id

        forced_logits = torch.full_like(logits, -torch.inf).scatter_(1, shown_ids[:, None], 0.0)
        logits = torch.where(self._is_thinking[:, None], forced_logits, logits)
        self._is_thinking = self._is_thinking & ~stops_thinking

        token_embeddings = self._embeddings.forward(token_ids)  # calling the module would run our own hook
        self._mixed_embeddings = (weights[..., None] * token_embeddings).sum(1, keepdim=True)
        return logits

    def _advance_cold_stop(self, probabilities: torch.Tensor) -> torch.Tensor:
        """Counts this step, and returns whether each row's entropy has now been low for long enough."""
        is_low_entropy = torch.special.entr(probabilities).sum(-1) < self._settings.entropy
        self._low_entropy_steps = (self._low_entropy_steps + 1) * is_low_entropy
        return self._low_entropy_steps >= self._settings.steps

    def _opens_box(self, shown_ids: torch.Tensor) -> torch.Tensor:
        for recent_ids, token_id in zip(self._recent_ids, shown_ids.tolist(), strict=True):
            recent_ids.append(token_id)
            del recent_ids[:-_BOX_WINDOW]
        has_box = ["\\boxed" in self._model.decode(recent_ids) for recent_ids in self._recent_ids]
        return torch.tensor(has_box, device=shown_ids.device)

    def _feed_mixed_embeddings(self, module: nn.Module, args: object, output: torch.Tensor) -> torch.Tensor:
        if self._mixed_embeddings is None:  # the prompt
            return output
        return torch.where(self._is_thinking[:, None, None], self._mixed_embeddings.to(output.dtype), output)
