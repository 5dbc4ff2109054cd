"""Applies the decoding rule in the sampler of either model runner."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

    from .feedback import Feedback


def extend_sampler(sampler: object, feedback: Feedback) -> None:
    """Makes the rule act before log-probabilities are taken, and again before the sampled token's is looked up."""
    base: Any = type(sampler)

    class HyReaSampler(base):
        def __call__(self, logits: torch.Tensor, *args: Any, **kwargs: Any) -> object:
            feedback.constrain(logits)
            return super().__call__(logits, *args, **kwargs)

        def sample(self, *args: Any, **kwargs: Any) -> object:
            result = super().sample(*args, **kwargs)
            sampled = result[0]
            feedback.overrule(sampled)
            return result

    sampler.__class__ = HyReaSampler
