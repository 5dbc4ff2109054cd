"""Connects `Feedback` to vLLM's model runner V2, which then calls the model with embeddings in place of token ids."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from . import compat
from .sampler import extend_sampler, extend_verifier, last_sampled

if TYPE_CHECKING:
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.worker.gpu.input_batch import InputBatch
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner
    from vllm.v1.worker.gpu.sample.prompt_logprob import PromptLogprobsWorker
    from vllm.v1.worker.gpu.spec_decode.speculator import BaseSpeculator

    from .feedback import Feedback, LogitsFunction


@dataclass
class RunnerState:
    """All that HyRea adds to the runner, which has it as `hyrea_state`."""

    feedback: Feedback
    inputs_embeds: torch.Tensor  # [most tokens in a step, hidden]; graph capture and real steps share this buffer
    real_batch: InputBatch | None = None  # the latest real step's; dummy runs make their batches in another way


def extend_runner(runner: GPUModelRunner, feedback: Feedback) -> None:
    model = runner.model_config
    inputs_embeds = torch.zeros(runner.max_num_tokens, model.get_hidden_size(), dtype=model.dtype, device=runner.device)
    runner.__class__ = _runner_class(type(runner))
    runner.hyrea_state = RunnerState(feedback, inputs_embeds)


def _runner_class(base: Any) -> type:
    class HyReaRunnerV2(base):
        hyrea_state: RunnerState

        def load_model(self, *args: Any, **kwargs: Any) -> None:
            """Also extends the parts that this runner creates along with the model."""
            super().load_model(*args, **kwargs)
            self.model_state.__class__ = _model_state_class(type(self.model_state), self)
            extend_sampler(self.sampler, self.hyrea_state.feedback)
            _extend_prompt_scoring(self.prompt_logprobs_worker, self.hyrea_state.feedback)
            if self.speculator is not None:
                extend_verifier(self.rejection_sampler, self.hyrea_state.feedback)
                _extend_speculator(self.speculator, self.hyrea_state)

        def finish_requests(self, scheduler_output: SchedulerOutput) -> object:
            self.hyrea_state.feedback.track(scheduler_output)
            return super().finish_requests(scheduler_output)

        def prepare_inputs(self, *args: Any, **kwargs: Any) -> InputBatch:
            batch = super().prepare_inputs(*args, **kwargs)
            self.hyrea_state.real_batch = batch
            return batch

        def sample(self, hidden_states: torch.Tensor, batch: InputBatch, *args: Any, **kwargs: Any) -> object:
            result = super().sample(hidden_states, batch, *args, **kwargs)
            sampler_output, num_sampled, num_rejected = result
            feedback = self.hyrea_state.feedback
            if batch.num_draft_tokens:
                feedback.reject(num_rejected)
            feedback.keep(hidden_states, batch.positions, last_sampled(sampler_output.sampled_token_ids, num_sampled))
            return result

    return HyReaRunnerV2


def _extend_prompt_scoring(worker: PromptLogprobsWorker, feedback: Feedback) -> None:
    def under_the_rule(
        original: Callable[..., object], compute_logits: LogitsFunction, hidden_states: torch.Tensor, *args: Any
    ) -> object:
        compute_logits, tokens = feedback.prompt_scorer(compute_logits, hidden_states)
        return original(compute_logits, tokens, *args)

    for name in compat.installed_release().prompt_scoring_methods:
        setattr(worker, name, functools.partial(under_the_rule, getattr(worker, name)))


def _extend_speculator(speculator: BaseSpeculator, state: RunnerState) -> None:
    original = speculator.propose

    def propose(input_batch: InputBatch, *args: Any, **kwargs: Any) -> torch.Tensor:
        drafts = original(input_batch, *args, **kwargs)
        if input_batch is state.real_batch:
            state.feedback.mend_drafts(drafts)
        return drafts

    speculator.propose = propose


def _model_state_class(base: Any, runner: GPUModelRunner) -> type:
    """The model state supplies keyword arguments for the model's forward, which override the runner's."""
    state: RunnerState = runner.hyrea_state

    class HyReaModelState(base):
        def prepare_inputs(self, batch: InputBatch, *args: Any, **kwargs: Any) -> dict[str, object]:
            inputs_embeds = state.inputs_embeds[: batch.num_tokens_after_padding]
            is_real_step = batch is state.real_batch
            if is_real_step:
                input_ids = batch.input_ids[: batch.num_tokens]
                state.feedback.feed(
                    batch.req_ids,
                    batch.query_start_loc,
                    input_ids,
                    compat.embed(runner.model, input_ids),
                    out=inputs_embeds[: len(input_ids)],
                )
            model_inputs = super().prepare_inputs(batch, *args, **kwargs)
            return {**model_inputs, "input_ids": None, "inputs_embeds": inputs_embeds}

        def prepare_dummy_inputs(self, num_reqs: int, num_tokens: int, *args: Any, **kwargs: Any) -> dict[str, object]:
            model_inputs = super().prepare_dummy_inputs(num_reqs, num_tokens, *args, **kwargs)
            return {**model_inputs, "input_ids": None, "inputs_embeds": state.inputs_embeds[:num_tokens]}

    return HyReaModelState
