"""EasyR1's vLLM rollout, which here also returns each response's latent vectors and log-probabilities."""

from __future__ import annotations

import functools
import sys
import zlib
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from unittest import mock

import numpy as np
import torch

from hyrea_plugins.method.replay import RecordedLatents
from hyrea_plugins.method.spec import require_spec
from hyrea_plugins.vllm_plugin import recorder

from ..job import find_job

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase
    from verl.protocol import DataProto
    from verl.workers.rollout import RolloutConfig
    from vllm import LLM, RequestOutput, SamplingParams
    from vllm.inputs import TokensPrompt
    from vllm.lora.request import LoRARequest

# Apart from tensors, EasyR1 lets only this key through to the actor. Each row has a dict there, with `LATENTS_KEY`.
CARRIER_KEY = "multi_modal_inputs"
LATENTS_KEY = "hyrea_latents"

Item = TypeVar("Item")


def rollout_class(base: Any) -> type:
    """Subclasses `vLLMRollout`."""

    class HyReaRollout(base):
        inference_engine: LLM | RecordingEngine
        _stop_ids: list[int] | None = None  # None in a stock job

        def __init__(
            self, model_path: str, config: RolloutConfig, tokenizer: PreTrainedTokenizerBase, *args: Any, **kwargs: Any
        ) -> None:
            job = find_job(config)
            if job is None:
                super().__init__(model_path, config, tokenizer, *args, **kwargs)
                return
            module = sys.modules[base.__module__]
            # vLLM then reports log-probabilities after the temperature, as the actor's are.
            make_llm = functools.partial(module.LLM, logprobs_mode="processed_logprobs")
            with mock.patch.object(module, "LLM", make_llm):
                super().__init__(model_path, config, tokenizer, *args, **kwargs)
            self.inference_engine = RecordingEngine(self.inference_engine)
            self._stop_ids = job.stop_ids(tokenizer)

        def generate_sequences(self, prompts: DataProto, *args: Any, **kwargs: Any) -> DataProto:
            if self._stop_ids is None:
                return super().generate_sequences(prompts, *args, **kwargs)
            # The response mask ends at these. EasyR1's own list lacks the tokenizer's, at which vLLM also stops.
            prompts.meta_info["eos_token_id"] = self._stop_ids
            output = super().generate_sequences(prompts, *args, **kwargs)
            _add_extras(output, self.inference_engine.pop_extras())
            return output

    return HyReaRollout


class Extras(NamedTuple):
    """What EasyR1 does not keep of a call to `generate`. Both lists have one entry for each response."""

    latents: list[RecordedLatents]
    log_probs: list[list[float]]


class RecordingEngine:
    """Stands in for `vllm.LLM`, and keeps the `Extras` of the last call to `generate`."""

    def __init__(self, llm: LLM) -> None:
        self._llm = llm
        self._call_count = 0
        self._extras = Extras([], [])
        llm.collective_rpc(recorder.START_RECORDING)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._llm, name)

    def generate(
        self,
        prompts: list[TokensPrompt],
        sampling_params: SamplingParams,
        lora_request: list[LoRARequest] | None,
        **kwargs: Any,
    ) -> list[RequestOutput]:
        """Runs each of a prompt's n samples as a request of its own, and returns one output for each."""
        self._call_count += 1
        prompts = _repeat_each(prompts, sampling_params.n)
        if lora_request:
            lora_request = _repeat_each(lora_request, sampling_params.n)
        names = [f"{self._call_count}-{index}" for index in range(len(prompts))]
        params = [_request_params(sampling_params, name, prompt) for name, prompt in zip(names, prompts, strict=True)]
        outputs = self._llm.generate(prompts, params, lora_request=lora_request, **kwargs)
        self._extras = self._read_extras(outputs, names)
        return outputs

    def pop_extras(self) -> Extras:
        extras = self._extras
        self._extras = Extras([], [])
        return extras

    def _read_extras(self, outputs: list[RequestOutput], names: list[str]) -> Extras:
        model_config = self._llm.llm_engine.model_config
        latent_id = require_spec(model_config.hf_config).latent_id
        recordings_by_worker = self._llm.collective_rpc(recorder.TAKE_LATENTS, args=(names,))
        extras = Extras([], [])
        for output, recording in zip(outputs, recordings_by_worker[0], strict=True):
            prompt_ids = output.prompt_token_ids
            response = output.outputs[0]
            vectors = recorder.unpack_latents(recording, len(prompt_ids), response.token_ids, latent_id, model_config)
            extras.latents.append(RecordedLatents.of([*prompt_ids, *response.token_ids], vectors))
            positions = zip(response.token_ids, response.logprobs, strict=True)
            extras.log_probs.append([candidates[token].logprob for token, candidates in positions])
        return extras


def _repeat_each(items: list[Item], times: int) -> list[Item]:
    return [item for item in items for _ in range(times)]


def _request_params(shared: SamplingParams, name: str, prompt: TokensPrompt) -> SamplingParams:
    """The settings of one recorded sample. It gets a seed of its own, since EasyR1 gives all prompts the same one."""
    params = shared.clone()
    params.n = 1
    params.logprobs = 0  # the sampled token's alone
    params.extra_args = recorder.request_tag(name)
    params.seed = zlib.crc32(repr((shared.seed, name, prompt["prompt_token_ids"])).encode())
    return params


def _add_extras(output: DataProto, extras: Extras) -> None:
    """Puts the latents where the actor will find them, and the log-probabilities where the audit will."""
    output.non_tensor_batch[CARRIER_KEY] = np.array([{LATENTS_KEY: row} for row in extras.latents], dtype=object)
    responses = output.batch["responses"]
    padded = [row + [0.0] * (responses.shape[1] - len(row)) for row in extras.log_probs]
    output.batch["rollout_log_probs"] = torch.tensor(padded, device=responses.device)
