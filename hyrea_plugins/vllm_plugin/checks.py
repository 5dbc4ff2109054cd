"""Refuses engines and requests that feedback cannot serve exactly."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from .. import hook
from ..errors import HyReaError
from ..patches.vllm import SERVER_ROWS
from ..transformers_plugin.guard import HookOnUnpickle, require_vllm_front_end
from . import compat
from .server import restore_bad_words
from .spec import engine_spec

if TYPE_CHECKING:
    from vllm.config import VllmConfig
    from vllm.sampling_params import SamplingParams
    from vllm.v1.engine import EngineCoreRequest
    from vllm.v1.engine.input_processor import InputProcessor

    from ..method.spec import Spec


def config_post_init(original: Callable[..., None]) -> Callable[..., None]:
    """Wraps `VllmConfig.__post_init__`, to check and mark the config of an engine with a HyRea checkpoint."""

    @functools.wraps(original)
    def __post_init__(config: VllmConfig) -> None:
        if engine_spec(config) is None:
            original(config)
            return
        require_vllm_front_end()
        _patch_server()
        _refuse_inexact_features(config)
        _shard_adapters(config)
        # This entry also changes the compile cache's key, as it must: our graphs take embeddings, not token ids.
        config.additional_config = {**config.additional_config, "hyrea": HookOnUnpickle("hyrea")}
        original(config)
        _refuse_inexact_features(config)  # vLLM turns some on by itself

    return __post_init__


def _patch_server() -> None:
    """The server's modules are slow to import, so only those that this process has loaded are checked."""
    hook.watch(SERVER_ROWS)
    hook.require_rows("vllm", [row for row in SERVER_ROWS if row.module in sys.modules])


def _refuse_inexact_features(config: VllmConfig) -> None:
    from ..latent_forward.supported_models import check_model_config

    check_model_config(config.model_config.hf_config)
    features = _inexact_features(config)
    if features:
        raise HyReaError(f"A HyRea checkpoint cannot be decoded exactly with {' or '.join(features)}. Turn that off.")


def _inexact_features(config: VllmConfig) -> list[str]:
    """The names of the features that are turned on, and that feedback cannot serve."""
    is_on = {
        feature: any(compat.read_setting(config, path) for path in paths)
        for feature, paths in compat.INEXACT_FEATURE_SETTINGS.items()
    }
    prefill_ranks = compat.read_setting(config, "parallel_config.prefill_context_parallel_size") or 1
    is_on["pipeline parallelism"] = config.parallel_config.pipeline_parallel_size > 1
    is_on["prefill context parallelism"] = prefill_ranks > 1
    is_on["pooling"] = config.model_config.runner_type != "generate"
    is_on["a custom scheduler"] = _is_custom_scheduler(config.scheduler_config.scheduler_cls)
    if config.speculative_config is not None:
        method = config.speculative_config.method
        verification = compat.read_setting(config, "speculative_config.rejection_sample_method") or "standard"
        is_on[f"speculative decoding by the method {method!r} (only 'ngram' is served)"] = method != "ngram"
        is_on[f"{verification} rejection sampling"] = verification != "standard"
    return [feature for feature in is_on if is_on[feature]]


def _is_custom_scheduler(scheduler_class: type | str | None) -> bool:
    if not scheduler_class:
        return False
    path = scheduler_class if isinstance(scheduler_class, str) else scheduler_class.__module__
    return not path.startswith("vllm.")


def _shard_adapters(config: VllmConfig) -> None:
    """Shards LoRA adapters fully, on a vLLM that would otherwise compute them wrongly under tensor parallelism.

    Such a vLLM gathers adapters that it has not sharded, and a GPU raises no error about it.
    """
    lora = config.lora_config
    ranks = config.parallel_config.tensor_parallel_size
    if lora and ranks > 1 and compat.installed_release().gathers_unsharded_lora:
        if lora.max_lora_rank % ranks:
            raise HyReaError(
                f"On vLLM {version('vllm')}, max_lora_rank must be a multiple of the tensor parallel size, {ranks}."
            )
        lora.fully_sharded_loras = True


def process_inputs(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the front end's `process_inputs`, where an error fails one request and not the whole engine."""

    @functools.wraps(original)
    def checked(
        processor: InputProcessor, request_id: str, prompt: object, params: SamplingParams, *args: Any, **kwargs: Any
    ) -> Any:
        spec = engine_spec(processor.vllm_config)
        if spec is None:
            return original(processor, request_id, prompt, params, *args, **kwargs)
        restore_bad_words(params)
        result = original(processor, request_id, prompt, params, *args, **kwargs)
        request = compat.processed_request(result)
        try:
            _check_request(request, spec)
        except HyReaError as error:
            raise compat.client_error_class()(str(error)) from None
        return result

    return checked


def _check_request(request: EngineCoreRequest, spec: Spec) -> None:
    prompt = request.prompt_token_ids
    params = request.sampling_params
    if prompt[0] == spec.latent_id:
        raise HyReaError("A prompt cannot start with <latent>, whose input comes from the position before it.")
    if params.allowed_token_ids and not any(map(spec.is_sampled, params.allowed_token_ids)):
        raise HyReaError("allowed_token_ids leaves nothing to sample: <latent> and <end-latent> are only ever forced.")
