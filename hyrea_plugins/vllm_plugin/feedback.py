"""The input rule (equation 3 of the paper) and the decoding rule, for one engine step.

Nothing here waits for the device.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

import torch

from ..errors import HyReaError
from ..method.decoding import PLACEHOLDER, ZEROS, DecodingRule
from .recorder import Recorder

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.v1.core.sched.output import SchedulerOutput

    from ..method.spec import Spec

SET_CONTROL = "hyrea_set_control"  # the name of the worker's method for `Feedback.set_control`

LogitsFunction = Callable[[torch.Tensor], torch.Tensor]


class Feedback:
    """Carries each request's last hidden state, and its depth in a span, from one engine step to the next.

    Each step calls `track`, `feed`, `constrain`, `overrule` and `keep`, in that order. vLLM also makes dummy runs of
    its sampler, with no `feed` before them, and those are left alone. A step with drafts calls `constrain_drafts`
    before it verifies them, and `reject` after.
    """

    def __init__(self, spec: Spec, vllm_config: VllmConfig, device: torch.device) -> None:
        model = vllm_config.model_config
        self.recorder = Recorder(spec.latent_id)
        self._latent_id = spec.latent_id
        self._end_id = spec.end_id
        self._control: str | None = None
        self.rule = DecodingRule(spec, model.get_vocab_size(), device)

        # Each unfinished request has a slot, which is its row in these two tensors.
        num_slots = vllm_config.scheduler_config.max_num_seqs
        self._last_hidden = torch.zeros(num_slots, model.get_hidden_size(), dtype=model.dtype, device=device)
        self._depth = torch.zeros(num_slots, dtype=torch.long, device=device)
        self._slot_by_request: dict[str, int] = {}
        self._free_slots = list(range(num_slots))

        self._token_indices = torch.arange(vllm_config.scheduler_config.max_num_batched_tokens, device=device)

        # The current step. `feed` sets these, with one entry for each request in the batch.
        self._batch_ids: list[str] = []
        self._batch_slots: torch.Tensor
        self._depth_before: torch.Tensor  # before the chunk
        self._batch_depth: torch.Tensor  # after it
        self._chunk_starts: torch.Tensor
        self._input_ids: torch.Tensor  # [tokens]
        self._last_sampled: torch.Tensor
        self._last_tokens: slice | torch.Tensor  # selects each chunk's last token from a [tokens] tensor
        self._last_call: Literal["feed", "constrain", "overrule", "keep"] | None = None

    def set_control(self, control: str | None) -> None:
        """Feeds one of `decoding.CONTROLS` in place of the latents, or None to stop. Then empty the prefix cache."""
        self._control = control

    def track(self, scheduler_output: SchedulerOutput) -> None:
        """Frees the slots of the requests that have finished."""
        for request_id in scheduler_output.finished_req_ids:
            if request_id in self._slot_by_request:
                self._free_slots.append(self._slot_by_request.pop(request_id))
                self._batch_ids = []  # a new request may reuse the id, and must then get a slot
        self.recorder.track(scheduler_output)

    def feed(
        self,
        request_ids: list[str],
        chunk_starts: torch.Tensor,
        input_ids: torch.Tensor,
        embeddings: torch.Tensor,
        out: torch.Tensor,
    ) -> None:
        """Writes the embeddings to `out`, with the request's last hidden state in place of each `<latent>`'s.

        `input_ids` is [tokens], and `embeddings` and `out` are [tokens, hidden]. The chunk of request i runs from
        `chunk_starts[i]` to `chunk_starts[i + 1]`. Only a chunk's first token can be a `<latent>`.
        """
        if request_ids != self._batch_ids:
            self._assign_slots(request_ids)
        num_requests = len(request_ids)
        latents = self._batch_latents(chunk_starts, embeddings)
        if len(input_ids) == num_requests:  # each chunk is one token, so nothing needs gathering
            self._last_tokens = slice(num_requests)
            is_latent = input_ids == self._latent_id
            torch.where(is_latent[:, None], latents, embeddings, out=out)
        else:
            bounds = chunk_starts[: num_requests + 1].long()
            first_tokens = bounds[:-1]
            self._last_tokens = bounds[1:] - 1
            is_latent = input_ids[first_tokens] == self._latent_id
            out.copy_(embeddings)
            out[first_tokens] = torch.where(is_latent[:, None], latents, embeddings[first_tokens])
        self._chunk_starts = chunk_starts
        self._input_ids = input_ids
        self._advance_depth(input_ids[self._last_tokens])
        self._last_call = "feed"

    def constrain(self, logits: torch.Tensor) -> None:
        """Applies the decoding rule to the logits, [requests, vocabulary], in place."""
        if self._last_call == "feed":
            self.rule.constrain_(logits, self._batch_depth)
            self._last_call = "constrain"

    def overrule(self, sampled: torch.Tensor) -> None:
        """Puts forced tokens into `sampled`, [requests], whatever the sampling settings did to the logits."""
        if self._last_call == "constrain":
            self.rule.overrule_(sampled, self._batch_depth)
            self._last_call = "overrule"

    def constrain_drafts(self, logits: torch.Tensor, tokens: torch.Tensor) -> None:
        """Applies the decoding rule in place to `logits`, whose rows are at these indices of the step's tokens."""
        if self._last_call == "feed":
            self.rule.constrain_(logits, self._token_depths()[tokens])

    def reject(self, num_rejected: torch.Tensor) -> None:
        """Takes this many draft tokens, [requests], off the end of each chunk."""
        chunk_ends = self._chunk_starts[1 : len(self._batch_ids) + 1].long()
        self._last_tokens = chunk_ends - 1 - num_rejected
        self._batch_depth = self._token_depths()[self._last_tokens]
        self._depth.index_copy_(0, self._batch_slots, self._batch_depth)
        self._last_call = "overrule"

    def mend_drafts(self, drafts: torch.Tensor) -> None:
        """Applies the rules of `drafts.py` in place to the next step's drafts, [requests, draft length].

        These cannot be cut short. So a `<latent>` becomes an `<end-latent>`, which is rejected unless it is right.
        """
        next_depth = self.rule.advance(self._batch_depth, self._last_sampled)
        self.rule.overrule_(drafts[:, 0], next_depth)
        drafts.masked_fill_(drafts == self._latent_id, self._end_id)

    def keep(self, hidden_states: torch.Tensor, positions: torch.Tensor, sampled: torch.Tensor) -> None:
        """Stores each chunk's last hidden state, for the request's next step and for the recorder.

        `hidden_states` is [tokens, hidden], `positions` is [tokens] and `sampled` is each request's last token,
        as [requests].
        """
        if self._last_call != "overrule":
            raise HyReaError("Something has replaced vLLM's sampler or its model runner, so spans would not be forced.")
        self._last_call = "keep"
        self._last_sampled = sampled
        last_hidden = hidden_states[self._last_tokens]
        self._last_hidden.index_copy_(0, self._batch_slots, last_hidden)
        if self.recorder.is_busy:
            self.recorder.add(self._batch_ids, last_hidden, positions[self._last_tokens], sampled)

    def prompt_scorer(
        self, compute_logits: LogitsFunction, hidden_states: torch.Tensor
    ) -> tuple[LogitsFunction, torch.Tensor]:
        """Stand-ins for the two arguments, with which vLLM scores the step's prompt tokens under the decoding rule.

        vLLM only slices the hidden states and passes them to the function. So it is given the tokens' indices instead,
        which tell the function each row's depth too.
        """

        def constrained_logits(tokens: torch.Tensor) -> torch.Tensor:
            logits = compute_logits(hidden_states[tokens])
            return self.rule.constrain_(logits, self._token_depths()[tokens])

        return constrained_logits, self._token_indices[: len(hidden_states)]

    def _token_depths(self) -> torch.Tensor:
        """The depth after each token, as [tokens]. Only a `<latent>`, and so a first token, needs the one before it."""
        first_tokens = self._chunk_starts[: len(self._batch_ids)].long()
        depth_before = torch.zeros_like(self._input_ids, dtype=torch.long)
        depth_before[first_tokens] = self._depth_before
        return self.rule.advance(depth_before, self._input_ids)

    def _batch_latents(self, chunk_starts: torch.Tensor, embeddings: torch.Tensor) -> torch.Tensor:
        """What each request is fed if its chunk starts with a `<latent>`, as [requests, hidden]."""
        if self._control == PLACEHOLDER:
            return embeddings[chunk_starts[: len(self._batch_ids)].long()]
        latents = self._last_hidden.index_select(0, self._batch_slots)
        return latents.zero_() if self._control == ZEROS else latents

    def _advance_depth(self, last_ids: torch.Tensor) -> None:
        self._depth_before = self._depth.index_select(0, self._batch_slots)
        self._batch_depth = self.rule.advance(self._depth_before, last_ids)
        self._depth.index_copy_(0, self._batch_slots, self._batch_depth)

    def _assign_slots(self, request_ids: list[str]) -> None:
        for request_id in request_ids:
            if request_id not in self._slot_by_request:
                if not self._free_slots:
                    self._double_slots()
                self._slot_by_request[request_id] = self._free_slots.pop()
        slots = [self._slot_by_request[request_id] for request_id in request_ids]
        host_slots = torch.tensor(slots, pin_memory=self._depth.is_cuda)
        self._batch_slots = host_slots.to(self._depth.device, non_blocking=True)
        self._batch_ids = list(request_ids)

    def _double_slots(self) -> None:
        """Preempted requests keep their slots, so `max_num_seqs` of them can be too few."""
        num_slots = len(self._depth)
        self._free_slots = list(range(num_slots, 2 * num_slots))
        self._last_hidden = self._last_hidden.repeat(2, 1)
        self._depth = self._depth.repeat(2)
