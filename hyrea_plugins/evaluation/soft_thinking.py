"""Soft Thinking (Zhang et al., 2025, arXiv:2505.15778), a baseline that needs no training.

While a row thinks, its next input is the probability-weighted mix of the likeliest tokens' embeddings, and the first
of them is shown. Thinking ends with `</think>`, which Cold Stop inserts once the entropy has stayed low for long. A
model that has no such token thinks until Cold Stop, or until it opens its box.
"""

from typing import Any

import torch

from .model import EvaluatedModel
from .settings import SoftThinking

TEMPERATURE, TOP_K, TOP_P, MIN_P = 0.6, 30, 0.95, 0.001  # of the authors' runs


def concept(probabilities: torch.Tensor, top_n: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights and the tokens to mix, both [rows, n], likeliest first."""
    weights, tokens = probabilities.topk(TOP_K)
    weights = weights / weights.sum(-1, keepdim=True)
    is_kept = (weights.cumsum(-1) - weights < TOP_P) & (weights >= MIN_P * weights[:, :1])
    weights = (weights * is_kept)[:, :top_n]
    return weights / weights.sum(-1, keepdim=True), tokens[:, :top_n]


class SoftThinker:
    """A logits processor for one call of `generate`. While it is entered, it also replaces the input embeddings."""

    def __init__(self, embedding: Any, subject: EvaluatedModel, options: SoftThinking, rows: int) -> None:
        self._embedding, self._subject, self._options = embedding, subject, options
        self._end_id = subject.tokenizer.get_added_vocab().get("</think>")
        self._is_thinking = torch.ones(rows, dtype=torch.bool, device=embedding.weight.device)
        self._calm_steps = torch.zeros(rows, dtype=torch.long, device=embedding.weight.device)
        self._tails: list[list[int]] = [[] for _ in range(rows)]
        self._mix: torch.Tensor | None = None

    def __enter__(self) -> "SoftThinker":
        self._hook = self._embedding.register_forward_hook(self._feed)
        return self

    def __exit__(self, *exception: object) -> None:
        self._hook.remove()

    def __call__(self, _: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        probabilities = (scores / TEMPERATURE).softmax(-1)
        weights, tokens = concept(probabilities, self._options.top_n)
        is_calm = torch.special.entr(probabilities).sum(-1) < self._options.entropy
        self._calm_steps = (self._calm_steps + 1) * is_calm
        is_cold, shown = self._calm_steps >= self._options.steps, tokens[:, 0]
        if self._end_id is None:
            ends = is_cold | self._opens_box(shown)
        else:
            shown = shown.masked_fill(is_cold, self._end_id)
            ends = shown == self._end_id
        only_shown = torch.full_like(scores, -torch.inf).scatter_(1, shown[:, None], 0.0)
        scores = torch.where(self._is_thinking[:, None], only_shown, scores)
        self._is_thinking = self._is_thinking & ~ends
        self._mix = (weights[..., None] * self._embedding.forward(tokens)).sum(1, keepdim=True)
        return scores

    def _opens_box(self, shown: torch.Tensor) -> torch.Tensor:
        self._tails = [[*tail[-6:], token] for tail, token in zip(self._tails, shown.tolist(), strict=True)]
        return torch.tensor(["\\boxed" in self._subject.decode(tail) for tail in self._tails], device=shown.device)

    def _feed(self, module: Any, args: Any, embeddings: torch.Tensor) -> torch.Tensor:
        if self._mix is None:
            return embeddings
        return torch.where(self._is_thinking[:, None, None], self._mix.to(embeddings.dtype), embeddings)
