"""Connects `Feedback` to vLLM's two model runners. Both are made to call the model with embeddings, not ids."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from . import engine_spec, recorder
from .checks import check_runner
from .feedback import SET_CONTROL, Feedback


def init_device(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def with_feedback(wrapper: Any) -> None:
        stock(wrapper)
        worker = wrapper.worker
        if spec := engine_spec(worker.vllm_config):
            # The model is not loaded yet, so these buffers are outside the pools that sleep mode empties.
            runner = worker.model_runner
            check_runner(type(runner))
            runner.hyrea = feedback = Feedback(spec, worker.vllm_config, runner.device)
            if hasattr(runner, "req_states"):
                runner.__class__ = _runner_v2(type(runner))
                size = runner.max_num_tokens, runner.model_config.get_hidden_size()
                runner.hyrea_inputs = torch.zeros(size, dtype=runner.model_config.dtype, device=runner.device)
            else:
                runner.__class__ = _runner_v1(type(runner))
                _extend_sampler(runner.sampler, feedback)
            setattr(worker, SET_CONTROL, feedback.set_control)
            setattr(worker, recorder.START_RECORDING, feedback.recorder.start)
            setattr(worker, recorder.TAKE_LATENTS, feedback.recorder.take)

    return with_feedback


def _fill_inputs(
    runner: Any, request_ids: list[str], starts: torch.Tensor, input_ids: torch.Tensor, inputs: torch.Tensor
) -> None:
    """Writes the tokens' embeddings, and the latents in their places, into the padded buffer `inputs`."""
    embed = getattr(runner.model, "embed_input_ids", None) or runner.model.get_input_embeddings
    runner.hyrea.feed(request_ids, starts, input_ids, embed(input_ids), inputs[: len(input_ids)])


def _extend_sampler(sampler: Any, feedback: Feedback) -> None:
    """The rule acts before log-probabilities are taken, and again before the sampled token's is looked up."""
    stock: Any = type(sampler)

    class HyReaSampler(stock):
        def __call__(self, logits: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            feedback.constrain(logits)
            return super().__call__(logits, *args, **kwargs)

        def sample(self, *args: Any, **kwargs: Any) -> Any:
            result = super().sample(*args, **kwargs)
            feedback.overrule(result[0])
            return result

    sampler.__class__ = HyReaSampler


def _runner_v1(stock: Any) -> type:
    class HyReaRunnerV1(stock):
        """Extends `vllm.v1.worker.gpu_model_runner.GPUModelRunner`."""

        enable_prompt_embeds: bool

        def _update_states(self, scheduler_output: Any) -> Any:
            self.hyrea.track(scheduler_output)
            return super()._update_states(scheduler_output)

        def _dummy_run(self, *args: Any, **kwargs: Any) -> Any:
            """Compilation and graph capture must see the buffer that real steps fill."""
            self.enable_prompt_embeds = True
            try:
                return super()._dummy_run(*args, **kwargs)
            finally:
                self.enable_prompt_embeds = False

        def _preprocess(self, scheduler_output: Any, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
            values = super()._preprocess(scheduler_output, *args, **kwargs)
            at = 3 if isinstance(values[0], int) else 0  # vLLM 0.11 puts three counts first
            padded_ids, _, self._hyrea_positions = values[at : at + 3]
            input_ids = padded_ids[: scheduler_output.total_num_scheduled_tokens]
            inputs = self.inputs_embeds.gpu[: len(padded_ids)]
            _fill_inputs(self, self.input_batch.req_ids, self.query_start_loc.gpu, input_ids, inputs)
            return *values[:at], None, inputs, *values[at + 2 :]

        def _bookkeeping_sync(self, scheduler_output: Any, sampled: Any, logits: Any, hidden: Any, *args: Any) -> Any:
            self.hyrea.keep(hidden, self._hyrea_positions, sampled.sampled_token_ids)
            return super()._bookkeeping_sync(scheduler_output, sampled, logits, hidden, *args)

    return HyReaRunnerV1


def _runner_v2(stock: Any) -> type:
    class HyReaRunnerV2(stock):
        """Extends `vllm.v1.worker.gpu.model_runner.GPUModelRunner`. Dummy runs make batches of their own."""

        hyrea_batch: Any = None

        def load_model(self, *args: Any, **kwargs: Any) -> None:
            super().load_model(*args, **kwargs)
            self.model_state.__class__ = _model_state_v2(type(self.model_state), self)
            _extend_sampler(self.sampler, self.hyrea)

        def finish_requests(self, scheduler_output: Any) -> Any:
            self.hyrea.track(scheduler_output)
            return super().finish_requests(scheduler_output)

        def prepare_inputs(self, *args: Any, **kwargs: Any) -> Any:
            self.hyrea_batch = super().prepare_inputs(*args, **kwargs)
            return self.hyrea_batch

        def sample(self, hidden: torch.Tensor, batch: Any, *args: Any, **kwargs: Any) -> Any:
            result = super().sample(hidden, batch, *args, **kwargs)
            self.hyrea.keep(hidden, batch.positions, result[0].sampled_token_ids)
            return result

    return HyReaRunnerV2


def _model_state_v2(stock: Any, runner: Any) -> type:
    class HyReaModelStateV2(stock):
        def prepare_inputs(self, batch: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
            inputs = runner.hyrea_inputs[: batch.num_tokens_after_padding]
            if batch is runner.hyrea_batch:
                _fill_inputs(runner, batch.req_ids, batch.query_start_loc, batch.input_ids[: batch.num_tokens], inputs)
            return {**super().prepare_inputs(batch, *args, **kwargs), "input_ids": None, "inputs_embeds": inputs}

        def prepare_dummy_inputs(self, num_reqs: int, num_tokens: int, *args: Any, **kwargs: Any) -> dict[str, Any]:
            stock = super().prepare_dummy_inputs(num_reqs, num_tokens, *args, **kwargs)
            return {**stock, "input_ids": None, "inputs_embeds": runner.hyrea_inputs[:num_tokens]}

    return HyReaModelStateV2
