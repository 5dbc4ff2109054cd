"""EasyR1's vLLM rollout, returning each response's latent vectors and log-probabilities."""

import functools
import sys
import zlib
from typing import Any
from unittest import mock

import numpy as np
import torch

from hyrea_plugins.method.replay import RecordedLatents
from hyrea_plugins.method.spec import require_spec
from hyrea_plugins.vllm_plugin import recorder

# The only key outside the tensors that EasyR1 lets through to the actor.
CARRIER, LATENTS = "multi_modal_inputs", "hyrea_latents"
LOG_PROBS = "rollout_log_probs"


def rollout_class(stock: Any) -> type:
    class HyReaRollout(stock):
        inference_engine: Any

        def __init__(self, model_path: str, config: Any, *args: Any, **kwargs: Any) -> None:
            if not hasattr(config, "hyrea"):
                super().__init__(model_path, config, *args, **kwargs)
                return
            home = sys.modules[stock.__module__]
            # Log-probabilities after the temperature, as the actor's are.
            with mock.patch.object(home, "LLM", functools.partial(home.LLM, logprobs_mode="processed_logprobs")):
                super().__init__(model_path, config, *args, **kwargs)
            self.inference_engine = RecordingEngine(self.inference_engine)

        def generate_sequences(self, prompts: Any) -> Any:
            output = super().generate_sequences(prompts)
            if hasattr(self.config, "hyrea"):
                latents, log_probs = self.inference_engine.pop_extras()
                output.non_tensor_batch[CARRIER] = np.array([{LATENTS: each} for each in latents], dtype=object)
                responses = output.batch["responses"]
                padded = [row + [0.0] * (responses.shape[1] - len(row)) for row in log_probs]
                output.batch[LOG_PROBS] = torch.tensor(padded, device=responses.device)
            return output

    return HyReaRollout


class RecordingEngine:
    """Stands in for `vllm.LLM`."""

    def __init__(self, llm: Any) -> None:
        self._llm = llm
        self._calls = 0
        self._extras: tuple[list[RecordedLatents], list[list[float]]] = [], []
        llm.collective_rpc(recorder.START_RECORDING)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._llm, name)

    def generate(self, prompts: list[Any], sampling_params: Any, lora_request: list[Any] | None, **kwargs: Any) -> Any:
        """Makes each of the n samples a request with a seed of its own: EasyR1 gives all prompts the same one."""
        self._calls += 1
        prompts = [prompt for prompt in prompts for _ in range(sampling_params.n)]
        adapters = lora_request and [adapter for adapter in lora_request for _ in range(sampling_params.n)]
        names = [f"{self._calls}-{index}" for index in range(len(prompts))]
        settings = [sampling_params.clone() for _ in prompts]
        for name, prompt, params in zip(names, prompts, settings, strict=True):
            params.n, params.logprobs, params.extra_args = 1, 0, recorder.request_tag(name)
            params.seed = zlib.crc32(repr((params.seed, name, prompt["prompt_token_ids"])).encode())
        results = self._llm.generate(prompts, settings, lora_request=adapters, **kwargs)

        model = self._llm.llm_engine.model_config
        latent_id = require_spec(model.hf_config).latent_id
        latents, log_probs = self._extras = [], []
        for result, recording in zip(
            results, self._llm.collective_rpc(recorder.TAKE_LATENTS, args=(names,))[0], strict=True
        ):
            ids, entries = result.outputs[0].token_ids, result.outputs[0].logprobs
            vectors = recorder.unpack_latents(recording, len(result.prompt_token_ids), ids, latent_id, model)
            latents.append(RecordedLatents.of([*result.prompt_token_ids, *ids], vectors))
            log_probs.append([entry[token].logprob for token, entry in zip(ids, entries, strict=True)])
        return results

    def pop_extras(self) -> tuple[list[RecordedLatents], list[list[float]]]:
        extras, self._extras = self._extras, ([], [])
        return extras
