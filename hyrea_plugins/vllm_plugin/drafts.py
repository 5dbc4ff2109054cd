"""Speculative decoding with n-gram drafts: what a draft may hold, and which requests get one.

A `<latent>` must be the first token of its chunk, so no draft has one. A draft thus gets as far as `<start-latent>`,
and the `<latent>` that is then forced is the step's last token. After a span's last `<latent>`, `<end-latent>` is
certain, so the draft starts with it. `Feedback` applies the decoding rule where each draft token is verified.

Runner V1's drafts pass through the scheduler, and are mended here. Runner V2's stay on the device, where
`Feedback.mend_drafts` does the same.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from . import compat

if TYPE_CHECKING:
    from vllm.sampling_params import SamplingParams
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.outputs import DraftTokenIds
    from vllm.v1.request import Request

    from ..method.spec import Spec


def mend_drafts(scheduler: Scheduler, spec: Spec) -> None:
    """Makes the scheduler mend each draft that runner V1 hands it."""
    original = scheduler.update_draft_token_ids

    def update_draft_token_ids(proposals: DraftTokenIds) -> None:
        drafts = []
        for request_id, proposal in zip(proposals.req_ids, proposals.draft_token_ids, strict=True):
            request = scheduler.requests.get(request_id)
            takes_draft = request is not None and _is_decoding(request) and _is_verifiable(request.sampling_params)
            drafts.append(_mended(proposal, request, spec) if takes_draft else [])
        original(dataclasses.replace(proposals, draft_token_ids=drafts))

    scheduler.update_draft_token_ids = update_draft_token_ids


def _is_decoding(request: Request) -> bool:
    return request.num_output_tokens > 0 and request.num_computed_tokens == request.num_tokens - 1


def _is_verifiable(params: SamplingParams) -> bool:
    """Whether temperature, top-k and top-p are all that the request does to its logits.

    Where runner V1 verifies a draft, any other setting is either ignored, or could displace a forced token.
    """
    return not (
        params.frequency_penalty
        or params.presence_penalty
        or params.repetition_penalty != 1
        or params.min_p
        or params.min_tokens
        or params.logit_bias
        or params.bad_words
        or params.allowed_token_ids
        or params.structured_outputs
        or compat.read_setting(params, "thinking_token_budget") is not None
        or (params.logprobs is not None and not compat.installed_release().scores_drafts)
    )


def _mended(proposal: list[int], request: Request, spec: Spec) -> list[int]:
    last_tokens = request.all_token_ids[-spec.latents_per_span :]
    if last_tokens.count(spec.latent_id) == spec.latents_per_span:
        if proposal[:1] != [spec.end_id]:
            return [spec.end_id]
    elif last_tokens[-1] in (spec.start_id, spec.latent_id):  # a <latent> comes next
        return []
    return proposal[: proposal.index(spec.latent_id)] if spec.latent_id in proposal else proposal
