"""Adds up what the cold start logs. The sums stay on the device until a log line is written."""

from collections.abc import Callable, Mapping

import torch

from ..latent_forward.interface import LossTerm


class RunningMetrics:
    """Each metric is a ratio of two sums, over all batches and ranks since the last reading."""

    def __init__(self) -> None:
        self._loss_sums: dict[str, torch.Tensor] = {}  # by term: its weighted loss, and its weight
        self._token_counts: torch.Tensor | None = None

    @torch.no_grad()
    def add(self, terms: Mapping[str, LossTerm], token_counts: torch.Tensor) -> None:
        """`token_counts` is [the tokens that spans replace, all tokens of the solutions]."""
        for name, term in terms.items():
            sums = torch.stack([term.losses * term.weights, term.weights]).sum(-1)
            self._loss_sums[name] = self._loss_sums.get(name, 0) + sums
        self._token_counts = token_counts if self._token_counts is None else self._token_counts + token_counts

    def read(self, sum_over_ranks: Callable[[torch.Tensor], torch.Tensor]) -> dict[str, float]:
        """Returns the means by their names in the log, and starts afresh. A term with no weight is left out."""
        if self._token_counts is None:
            return {}
        *term_sums, token_counts = sum_over_ranks(torch.stack([*self._loss_sums.values(), self._token_counts])).tolist()
        ratios = {"loss": (sum(loss for loss, _ in term_sums), sum(weight for _, weight in term_sums))}
        for name, (loss, weight) in zip(self._loss_sums, term_sums, strict=True):
            ratios[f"{name}_loss"] = (loss, weight)
        ratios["replaced_share"] = token_counts

        self._loss_sums = {}
        self._token_counts = None
        return {name: numerator / denominator for name, (numerator, denominator) in ratios.items() if denominator}
