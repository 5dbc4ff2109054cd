"""Connects `Feedback` to vLLM's model runner V1, which then calls the model with embeddings in place of token ids."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import torch

from . import compat
from .sampler import extend_sampler, last_sampled

if TYPE_CHECKING:
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.outputs import SamplerOutput
    from vllm.v1.spec_decode.metadata import SpecDecodeMetadata
    from vllm.v1.worker.gpu_model_runner import GPUModelRunner

    from .feedback import Feedback


@dataclass
class RunnerState:
    """All that HyRea adds to the runner, which has it as `hyrea_state`."""

    feedback: Feedback
    positions: torch.Tensor = field(init=False)  # [tokens], of the current step


def extend_runner(runner: GPUModelRunner, feedback: Feedback) -> None:
    runner.__class__ = _runner_class(type(runner))
    runner.hyrea_state = RunnerState(feedback)
    extend_sampler(runner.sampler, feedback)


def _runner_class(base: Any) -> type:
    class HyReaRunnerV1(base):
        hyrea_state: RunnerState
        enable_prompt_embeds: bool
        model: Any  # vLLM's model, or for a moment a stand-in that has only `compute_logits`

        def _update_states(self, scheduler_output: SchedulerOutput) -> object:
            self.hyrea_state.feedback.track(scheduler_output)
            return super()._update_states(scheduler_output)

        def _dummy_run(self, *args: Any, **kwargs: Any) -> object:
            """Runs on the embeddings buffer, since compilation and graph capture must see what real steps fill."""
            self.enable_prompt_embeds = True
            try:
                return super()._dummy_run(*args, **kwargs)
            finally:
                self.enable_prompt_embeds = False

        def _preprocess(self, scheduler_output: SchedulerOutput, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
            """Fills the embeddings buffer. Real tokens come first in it, and its padding is left as it is."""
            state = self.hyrea_state
            result = super()._preprocess(scheduler_output, *args, **kwargs)
            padded_ids, state.positions = compat.read_preprocessed(result)
            input_ids = padded_ids[: scheduler_output.total_num_scheduled_tokens]
            inputs_embeds = self.inputs_embeds.gpu[: len(padded_ids)]
            state.feedback.feed(
                self.input_batch.req_ids,
                self.query_start_loc.gpu,
                input_ids,
                compat.embed(self.model, input_ids),
                out=inputs_embeds[: len(input_ids)],
            )
            return compat.with_inputs_embeds(result, inputs_embeds)

        def _sample(self, logits: torch.Tensor, drafts: SpecDecodeMetadata | None) -> SamplerOutput:
            """With drafts, a request's row of the result has those that were accepted, one more token, and then -1."""
            if drafts is None:
                return super()._sample(logits, drafts)
            feedback = self.hyrea_state.feedback
            feedback.constrain_drafts(logits, drafts.logits_indices)
            output = super()._sample(logits, drafts)
            draft_ends = drafts.cu_num_draft_tokens
            num_drafted = torch.diff(draft_ends, prepend=draft_ends.new_zeros(1))
            num_accepted = (output.sampled_token_ids >= 0).sum(1) - 1
            feedback.reject(num_drafted - num_accepted)
            return output

        def _bookkeeping_sync(
            self,
            scheduler_output: SchedulerOutput,
            sampler_output: SamplerOutput,
            logits: torch.Tensor | None,
            hidden_states: torch.Tensor,
            *args: Any,
        ) -> object:
            state = self.hyrea_state
            state.feedback.keep(hidden_states, state.positions, last_sampled(sampler_output.sampled_token_ids))
            return super()._bookkeeping_sync(scheduler_output, sampler_output, logits, hidden_states, *args)

        def _get_prompt_logprobs_dict(self, hidden_states: torch.Tensor, *args: Any) -> object:
            """vLLM's method uses the model only for its logits."""
            model = self.model
            compute_logits, tokens = self.hyrea_state.feedback.prompt_scorer(model.compute_logits, hidden_states)
            self.model = SimpleNamespace(compute_logits=compute_logits)
            try:
                return super()._get_prompt_logprobs_dict(tokens, *args)
            finally:
                self.model = model

    return HyReaRunnerV1
