"""Answers evaluation's requests with vLLM."""

from __future__ import annotations

import gc
import math
import os
from typing import TYPE_CHECKING

from ..method.decoding import CONTROLS
from ..vllm_plugin.compat import fit_engine_limits
from ..vllm_plugin.feedback import SET_CONTROL
from .engine import TOP_TOKENS, Request, Response
from .watchdog import Watchdog

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from vllm import CompletionOutput, SamplingParams

    from .model import EvaluatedModel
    from .settings import Resources, Settings

# vLLM reads some of these as it is imported, so it is imported only after they are set.
_ENVIRONMENT_DEFAULTS = {
    "VLLM_LOGGING_LEVEL": "ERROR",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",  # this process has threads, so a fork could hang
}


class VllmEngine:
    """The `Engine` for vLLM. It steps vLLM's own engine, so that each response can be stored as it finishes."""

    def __init__(self, model: EvaluatedModel, dtype: str, resources: Resources, max_length: int) -> None:
        for name, value in _ENVIRONMENT_DEFAULTS.items():
            os.environ.setdefault(name, value)
        from vllm import LLM

        self._model = model
        max_model_len, max_num_seqs = fit_engine_limits(max_length, model.context_length, resources.batch_size)
        self._watchdog = Watchdog()
        self.llm = LLM(
            model.name,
            dtype=dtype,
            max_model_len=max_model_len,
            max_num_seqs=max_num_seqs,
            max_logprobs=TOP_TOKENS,
            generation_config="vllm",  # ignores the checkpoint's saved sampling settings and penalties
            tensor_parallel_size=resources.tensor_parallel_size,
            gpu_memory_utilization=resources.gpu_memory_utilization,
        )

    def generate(self, requests: Sequence[Request], settings: Settings) -> Iterator[tuple[int, Response]]:
        if self._model.spec:
            control = settings.mode if settings.mode in CONTROLS else None
            self.llm.collective_rpc(SET_CONTROL, args=(control,))
        self.llm.reset_prefix_cache()  # its blocks may hold the latents of another mode

        llm_engine = self.llm.llm_engine
        for index, request in enumerate(requests):
            prompt = {"prompt_token_ids": request.prompt_ids}
            llm_engine.add_request(str(index), prompt, self._sampling_params(request, settings))
        while llm_engine.has_unfinished_requests():
            for finished in llm_engine.step():
                (completion,) = finished.outputs
                yield int(finished.request_id), _to_response(completion)

    def close(self) -> None:
        self.llm.llm_engine.engine_core.shutdown()
        del self.llm
        gc.collect()
        self._watchdog.close()

    def _sampling_params(self, request: Request, settings: Settings) -> SamplingParams:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        spec = self._model.spec
        return SamplingParams(
            max_tokens=request.max_tokens,
            temperature=settings.temperature,
            top_p=settings.top_p,
            seed=request.seed if settings.temperature else None,
            stop_token_ids=list(self._model.stop_ids),
            logit_bias={spec.start_id: -math.inf} if spec and settings.mode == "explicit" else None,
            logprobs=TOP_TOKENS if request.is_traced else None,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )


def _to_response(completion: CompletionOutput) -> Response:
    top_logits = []
    for candidates in completion.logprobs or ():
        top_logits.append({token_id: candidate.logprob for token_id, candidate in candidates.items()})
    return Response(list(completion.token_ids), top_logits or None)
