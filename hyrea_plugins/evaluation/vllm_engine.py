"""Evaluation's requests in vLLM."""

import gc
import math
import os
from collections.abc import Iterator, Sequence

from ..method.decoding import CONTROLS
from ..vllm_plugin.feedback import SET_CONTROL
from .engine import Request, Response
from .model import EvaluatedModel
from .settings import Resources, Settings
from .traces import TOP_TOKENS


class VllmEngine:
    def __init__(self, subject: EvaluatedModel, dtype: str, resources: Resources, length: int) -> None:
        quiet = {"VLLM_LOGGING_LEVEL": "ERROR", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
        for name, value in {**quiet, "VLLM_WORKER_MULTIPROC_METHOD": "spawn"}.items():  # this process has threads
            os.environ.setdefault(name, value)
        from vllm import LLM

        self._subject = subject
        # vLLM 0.11 fails with more requests than max_model_len, and runs up to 1,024 by default.
        length = max(length, min(subject.context, max(1024, resources.batch_size or 0)))
        self.llm = LLM(
            subject.name,
            dtype=dtype,
            max_model_len=length,
            max_logprobs=TOP_TOKENS,
            generation_config="vllm",
            tensor_parallel_size=resources.tensor_parallel_size,
            gpu_memory_utilization=resources.gpu_memory_utilization,
            max_num_seqs=min(resources.batch_size or 256, length) if length < 1024 else resources.batch_size,
        )

    def generate(self, requests: Sequence[Request], settings: Settings) -> Iterator[tuple[int, Response]]:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        engine, spec = self.llm.llm_engine, self._subject.spec
        if spec:
            self.llm.collective_rpc(SET_CONTROL, args=(settings.mode if settings.mode in CONTROLS else None,))
        self.llm.reset_prefix_cache()
        for index, request in enumerate(requests):
            sampling = SamplingParams(
                max_tokens=request.max_tokens,
                temperature=settings.temperature,
                top_p=settings.top_p,
                seed=request.seed if settings.temperature else None,
                stop_token_ids=list(self._subject.stop_ids),
                logit_bias={spec.start_id: -math.inf} if spec and settings.mode == "explicit" else None,
                logprobs=TOP_TOKENS if request.is_traced else None,
                detokenize=False,
                output_kind=RequestOutputKind.FINAL_ONLY,
            )
            engine.add_request(str(index), {"prompt_token_ids": request.prompt}, sampling)
        while engine.has_unfinished_requests():
            for finished in engine.step():
                (output,) = finished.outputs
                top = [{token: each.logprob for token, each in at.items()} for at in output.logprobs or ()]
                yield int(finished.request_id), Response(list(output.token_ids), top or None)

    def close(self) -> None:
        self.llm.llm_engine.engine_core.shutdown()
        del self.llm
        gc.collect()
