"""Refuses engines and requests that feedback cannot serve exactly."""

import functools
import math
from collections.abc import Callable
from typing import Any

from ..errors import HyReaError
from ..method.spec import Spec
from ..transformers_plugin.guard import Ticket, require_vllm
from ..utils.frameworks import check_version
from . import engine_spec

# Each feature, and the settings that turn it on in one version or another.
_SWITCHES = {
    "speculative decoding": "speculative_config",
    "diffusion decoding": "diffusion_config",
    "dual-batch overlap": "parallel_config.enable_dbo parallel_config.use_ubatching",
    "batch-sharded sampling": "parallel_config.enable_batch_sharded_sampling",
    "sequence parallelism": (
        "compilation_config.pass_config.enable_sp compilation_config.pass_config.enable_sequence_parallelism"
    ),
    "a KV connector": "kv_transfer_config",
    "KV offloading": "cache_config.kv_offloading_size",
    "prompt embeddings": "model_config.enable_prompt_embeds",
    "trace replay": "model_config.enable_trace_replay",
}


def config_post_init(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def __post_init__(config: Any) -> None:
        if not engine_spec(config):
            return stock(config)
        require_vllm()
        _refuse_inexact_features(config)
        _shard_adapters(config)
        # It is part of the compile cache's key too: our graphs take embeddings where stock ones take token ids.
        config.additional_config = {**config.additional_config, "hyrea": Ticket("hyrea")}
        stock(config)
        return _refuse_inexact_features(config)  # vLLM turns some on by itself

    return __post_init__


def _refuse_inexact_features(config: Any) -> None:
    from ..latent_forward.supported_models import check_model_config

    check_model_config(config.model_config.hf_config)

    def setting(path: str) -> Any:
        return functools.reduce(lambda section, name: getattr(section, name, None), path.split("."), config)

    scheduler = config.scheduler_config.scheduler_cls or "vllm."
    features = {
        **{name: any(map(setting, paths.split())) for name, paths in _SWITCHES.items()},
        "pipeline parallelism": config.parallel_config.pipeline_parallel_size > 1,
        "prefill context parallelism": (setting("parallel_config.prefill_context_parallel_size") or 1) > 1,
        "pooling": config.model_config.runner_type != "generate",
        "a custom scheduler": not getattr(scheduler, "__module__", scheduler).startswith("vllm."),
    }
    if used := [name for name, is_on in features.items() if is_on]:
        raise HyReaError(f"A HyRea checkpoint cannot be decoded exactly with {' or '.join(used)}. Turn that off.")


def _shard_adapters(config: Any) -> None:
    """Under tensor parallelism vLLM 0.24 gathers adapters that it has not sharded, and a GPU computes on regardless."""
    lora, ranks = config.lora_config, config.parallel_config.tensor_parallel_size
    if lora and ranks > 1 and check_version("vllm") == "0.24.0":
        if lora.max_lora_rank % ranks:
            raise HyReaError(f"On vLLM 0.24, max_lora_rank must be a multiple of the tensor parallel size, {ranks}.")
        lora.fully_sharded_loras = True


def check_runner(runner: type) -> None:
    """Another device's runner may never call the methods that we extend."""
    if not runner.__module__.startswith("vllm.") or "GPUModelRunner" not in (each.__name__ for each in runner.__mro__):
        raise HyReaError(f"A HyRea checkpoint needs one of vLLM's GPU model runners, not {runner.__qualname__}.")


def process_inputs(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def checked(processor: Any, *args: Any, **kwargs: Any) -> Any:
        result = stock(processor, *args, **kwargs)
        if spec := engine_spec(processor.vllm_config):
            try:
                _check_request(result[-1] if isinstance(result, tuple) else result, spec)
            except HyReaError as error:
                raise _client_error()(str(error)) from None
        return result

    return checked


@functools.cache
def _client_error() -> type[Exception]:
    """vLLM 0.36 answers any exception but its own with a bare status 500."""
    try:
        from vllm.exceptions import VLLMValidationError
    except ImportError:
        return HyReaError
    return type("HyReaRequestError", (VLLMValidationError, HyReaError), {})


def _check_request(request: Any, spec: Spec) -> None:
    prompt, settings = request.prompt_token_ids, request.sampling_params
    if prompt[0] == spec.latent_id:
        raise HyReaError("A prompt cannot start with <latent>, whose input comes from the position before it.")
    if settings.allowed_token_ids and not any(map(spec.is_sampled, settings.allowed_token_ids)):
        raise HyReaError("allowed_token_ids leaves nothing to sample: <latent> and <end-latent> are only ever forced.")
    if settings.structured_outputs:
        if prompt[-1] in (spec.start_id, spec.latent_id):
            raise HyReaError("A prompt that ends inside a span cannot have structured output. Close the span.")
        settings.logit_bias = {**(settings.logit_bias or {}), spec.start_id: -math.inf}  # no grammar has room for one
