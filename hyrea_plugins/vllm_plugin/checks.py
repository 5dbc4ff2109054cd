"""Refuses engines and requests that feedback cannot serve exactly."""

import functools
from collections.abc import Callable
from typing import Any

from ..errors import HyReaError
from ..hook import require
from ..versions import check_version
from . import engine_spec


def config_post_init(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def __post_init__(config: Any) -> None:
        if engine_spec(config):
            require("vllm", "old vllm" if check_version("vllm") == "0.11.0" else "new vllm")
            _refuse_inexact_features(config)
            # Part of the compile cache's key: our graphs take embeddings where stock ones take token ids.
            config.additional_config = {**config.additional_config, "hyrea": True}
        stock(config)

    return __post_init__


def _refuse_inexact_features(config: Any) -> None:
    parallel, model = config.parallel_config, config.model_config
    features = {
        "speculative decoding": config.speculative_config is not None,
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "prefill context parallelism": getattr(parallel, "prefill_context_parallel_size", 1) > 1,
        "dual-batch overlap": parallel.enable_dbo,
        "a KV connector": config.kv_transfer_config is not None,
        "KV offloading": getattr(config.cache_config, "kv_offloading_size", None),
        "prompt embeddings": model.enable_prompt_embeds,
        "multimodal input": model.is_multimodal_model,
        "pooling": model.runner_type != "generate",
    }
    if used := [name for name, is_on in features.items() if is_on]:
        raise HyReaError(f"A HyRea checkpoint cannot be decoded exactly with {' or '.join(used)}. Turn that off.")


def process_inputs(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def checked(processor: Any, *args: Any, **kwargs: Any) -> Any:
        result = stock(processor, *args, **kwargs)
        request = result[-1] if isinstance(result, tuple) else result
        spec = engine_spec(processor.vllm_config)
        if spec and request.prompt_token_ids[0] == spec.latent_id:
            raise HyReaError("A prompt cannot start with <latent>, whose input comes from the position before it.")
        return result

    return checked
