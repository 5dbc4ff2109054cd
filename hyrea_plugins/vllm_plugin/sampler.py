"""Applies the decoding rule in the sampler of either model runner."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch
    from vllm.v1.worker.gpu.input_batch import InputBatch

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


def extend_verifier(verifier: Any, feedback: Feedback) -> None:
    """Makes the rule act in runner V2's rejection sampler, before and after the sampling settings."""
    base: Any = type(verifier)
    apply_settings = verifier.sampler.apply_sampling_params

    class HyReaVerifier(base):
        def __call__(self, logits: torch.Tensor, batch: InputBatch, *args: Any, **kwargs: Any) -> object:
            feedback.constrain_drafts(logits, batch.logits_indices)
            return super().__call__(logits, batch, *args, **kwargs)

    def apply_sampling_params(logits: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        forced_logits = feedback.rule.forced_logits(logits)
        logits = apply_settings(logits, *args, **kwargs)
        feedback.rule.restore_(logits, forced_logits)
        return logits

    verifier.__class__ = HyReaVerifier
    verifier.sampler.apply_sampling_params = apply_sampling_params


def last_sampled(sampled: torch.Tensor, counts: torch.Tensor | None = None) -> torch.Tensor:
    """The last token in each row of [requests, most tokens]. Without `counts`, the rows are padded with -1."""
    if sampled.shape[1] == 1:
        return sampled[:, 0]
    if counts is None:
        counts = (sampled >= 0).sum(1)
    last_columns = (counts.long() - 1).clamp_(min=0)  # a request that is still reading its prompt has no token
    return sampled.gather(1, last_columns[:, None])[:, 0]
