"""All that depends on vLLM's version. To support another version, start by adding it to `_RELEASES`.

The patch tables read `Release`. It states what a version must have, so a symbol that has vanished fails its row's check
and does not drop the row. Most of the functions below detect a feature instead.

Every process that imports vLLM loads this module, whatever its model. So it imports neither torch nor vLLM until a
function needs them, and an unknown version is no error here: `utils/frameworks.py` refuses that for HyRea jobs.
"""

from __future__ import annotations

import functools
import os
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import HyReaError

if TYPE_CHECKING:
    from collections.abc import Iterable

    import torch
    from vllm.config import CompilationConfig
    from vllm.v1.engine import EngineCoreRequest
    from vllm.v1.worker.gpu_worker import Worker

# vLLM has two model runners. Each is a class named GPUModelRunner, so we know them by their modules.
RUNNER_V1 = "vllm.v1.worker.gpu_model_runner"
RUNNER_V2 = "vllm.v1.worker.gpu.model_runner"


class Release(NamedTuple):
    """How the supported versions differ. The defaults describe the newest."""

    runners: tuple[str, ...] = (RUNNER_V2,)
    worker_wrapper: str = "vllm.v1.worker.worker_base:WorkerWrapperBase"
    input_processor: str = "vllm.v1.engine.input_processor:InputProcessor"
    preprocess_chat: str = "vllm.renderers.online_renderer:OnlineRenderer.preprocess_chat"
    completion_server: str = "vllm.entrypoints.openai.completion.serving:OpenAIServingCompletion"
    embed_method: str = "embed_input_ids"  # the model's method from token ids to embeddings
    create_grammar_method: str = "_create_grammar"  # of `StructuredOutputManager`
    # The methods of runner V2's `PromptLogprobsWorker` that compute logits.
    prompt_scoring_methods: tuple[str, ...] = ("compute_prompt_logprobs", "compute_prompt_token_id_logprobs")
    draft_runner: str = RUNNER_V2  # the runner that has n-gram drafts
    scores_drafts: bool = True  # whether accepted draft tokens get log-probabilities
    gathers_unsharded_lora: bool = False  # a fault under tensor parallelism, which `checks.py` works around
    # These matter only to the CPU mode.
    empties_accelerator_cache: bool = True
    scopes_allocator_settings: bool = True
    maps_slots_in_triton: bool = False  # in runner V1
    runner_v2_assumes_cuda: bool = False


_RELEASES = {
    "0.11.0": Release(
        runners=(RUNNER_V1,),
        worker_wrapper="vllm.worker.worker_base:WorkerWrapperBase",
        input_processor="vllm.v1.engine.processor:Processor",
        preprocess_chat="vllm.entrypoints.openai.serving_engine:OpenAIServing._preprocess_chat",
        completion_server="vllm.entrypoints.openai.serving_completion:OpenAIServingCompletion",
        embed_method="get_input_embeddings",
        create_grammar_method="_async_create_grammar",
        draft_runner=RUNNER_V1,
        scores_drafts=False,
        empties_accelerator_cache=False,
        scopes_allocator_settings=False,
    ),
    "0.24.0": Release(
        runners=(RUNNER_V1, RUNNER_V2),
        preprocess_chat="vllm.entrypoints.serve.render.serving:OpenAIServingRender.preprocess_chat",
        prompt_scoring_methods=("compute_prompt_logprobs",),
        draft_runner=RUNNER_V1,
        gathers_unsharded_lora=True,
        maps_slots_in_triton=True,
        runner_v2_assumes_cuda=True,
    ),
    "0.36.0": Release(),
}
SUPPORTED_VERSIONS = tuple(_RELEASES)

# Features that cannot be exact, each with the settings of `VllmConfig` that turn it on in one version or another.
INEXACT_FEATURE_SETTINGS = {
    "adaptive verification of drafts": ["speculative_config.enable_adaptive_verification"],
    "a draft length that depends on the batch": ["speculative_config.num_speculative_tokens_per_batch_size"],
    "a custom method of drafting": ["speculative_config.custom_method"],
    "skipped verification of drafts": ["speculative_config.prefill_skip_draft_verification"],
    "diffusion decoding": ["diffusion_config"],
    "dual-batch overlap": ["parallel_config.enable_dbo", "parallel_config.use_ubatching"],
    "batch-sharded sampling": ["parallel_config.enable_batch_sharded_sampling"],
    "sequence parallelism": [
        "compilation_config.pass_config.enable_sp",
        "compilation_config.pass_config.enable_sequence_parallelism",
    ],
    "a KV connector": ["kv_transfer_config"],
    "KV offloading": ["cache_config.kv_offloading_size"],
    "prompt embeddings": ["model_config.enable_prompt_embeds"],
    "trace replay": ["model_config.enable_trace_replay"],
}

_LARGEST_DEFAULT_BATCH = 1024  # vLLM's default for max_num_seqs, on the largest GPUs
_USUAL_DEFAULT_BATCH = 256


@functools.cache
def installed_release() -> Release:
    """The release whose major and minor version are installed. An unknown vLLM is taken for the newest."""
    from importlib.metadata import PackageNotFoundError, version

    try:
        installed = version("vllm") or ""
    except PackageNotFoundError:
        installed = ""
    for supported, release in _RELEASES.items():
        if installed.split(".")[:2] == supported.split(".")[:2]:
            return release
    return Release()


def read_setting(config: object, path: str) -> Any:
    """The setting at a dotted path in a `VllmConfig`, or None if this version does not have it."""
    for name in path.split("."):
        config = getattr(config, name, None)
    return config


def fit_engine_limits(needed_length: int, context_length: int, batch_size: int | None) -> tuple[int, int | None]:
    """Returns `max_model_len` and `max_num_seqs` for an engine. A batch size of None leaves the choice to vLLM.

    vLLM 0.11 fails with more requests than `max_model_len`. So the length is raised as far as the model's context
    allows, and if it is still short, the batch is lowered.
    """
    largest_batch = max(_LARGEST_DEFAULT_BATCH, batch_size or 0)
    max_model_len = max(needed_length, min(context_length, largest_batch))
    if max_model_len >= _LARGEST_DEFAULT_BATCH:
        return max_model_len, batch_size
    return max_model_len, min(batch_size or _USUAL_DEFAULT_BATCH, max_model_len)


def processed_request(result: EngineCoreRequest | tuple[str | None, EngineCoreRequest]) -> EngineCoreRequest:
    """The request in what `process_inputs` returns. vLLM 0.11 puts the prompt's text before it."""
    return result[-1] if isinstance(result, tuple) else result


@functools.cache
def client_error_class() -> type[Exception]:
    """What to raise for a bad request. vLLM 0.36 answers any exception but its own with a bare status 500."""
    try:
        from vllm.exceptions import VLLMValidationError
    except ImportError:
        return HyReaError
    return type("HyReaRequestError", (VLLMValidationError, HyReaError), {})


def embed(model: torch.nn.Module, input_ids: torch.Tensor) -> torch.Tensor:
    """The embeddings of [tokens] ids, as [tokens, hidden].

    The method's name is not probed for, because on vLLM 0.11 a failed look-up formats the whole model.
    """
    return getattr(model, installed_release().embed_method)(input_ids)


def read_preprocessed(result: tuple[Any, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    """The padded token ids and their positions, from what runner V1's `_preprocess` returns."""
    start = _model_inputs_start(result)
    input_ids, _inputs_embeds, positions = result[start : start + 3]
    return input_ids, positions


def with_inputs_embeds(result: tuple[Any, ...], inputs_embeds: torch.Tensor) -> tuple[Any, ...]:
    """What runner V1's `_preprocess` returns, with embeddings in place of the token ids."""
    start = _model_inputs_start(result)
    return *result[:start], None, inputs_embeds, *result[start + 2 :]


def _model_inputs_start(result: tuple[Any, ...]) -> int:
    """Where `input_ids, inputs_embeds, positions` begin. vLLM 0.11 puts three counts first."""
    return 3 if isinstance(result[0], int) else 0


# The rest serves only the CPU mode.


def runner_v1_is_installed() -> bool:
    """Looks for the file, since every interpreter of a CPU run asks, and reading vLLM's version takes far longer."""
    package = find_spec("vllm")
    if package is None or package.origin is None:
        return False
    site_packages = os.path.dirname(os.path.dirname(package.origin))
    return os.path.exists(os.path.join(site_packages, *RUNNER_V1.split(".")) + ".py")


def attention_base_classes() -> tuple[Any, Any, Any]:
    """`AttentionBackend`, `AttentionImpl` and `AttentionMetadataBuilder`."""
    try:
        backends = builders = import_module("vllm.v1.attention.backend")
    except ImportError:  # vLLM 0.11
        backends = import_module("vllm.attention.backends.abstract")
        builders = import_module("vllm.v1.attention.backends.utils")
    return backends.AttentionBackend, backends.AttentionImpl, builders.AttentionMetadataBuilder


def turn_inductor_off(compilation: CompilationConfig) -> None:
    if hasattr(compilation, "mode"):
        compilation.backend = "eager"
    else:  # vLLM 0.11
        compilation.use_inductor = False


def turn_compilation_off(compilation: CompilationConfig) -> None:
    if hasattr(compilation, "mode"):
        mode_type = type(compilation.mode)
        compilation.mode = mode_type(0)
    else:  # vLLM 0.11
        compilation.level = 0


def kv_cache_layers(worker: Worker) -> Iterable[Any]:
    """For each attention layer, an object that has `max_memory_usage_bytes`."""
    if hasattr(worker, "get_kv_cache_layer_configs"):  # vLLM 0.36
        return worker.get_kv_cache_layer_configs().values()
    return worker.get_kv_cache_spec().values()


def empty_warm_up_result() -> object:
    """What a worker's `compile_or_warm_up_model` returns if it has compiled nothing."""
    from vllm.v1.worker import gpu_worker

    if hasattr(gpu_worker, "CompilationTimes"):
        return gpu_worker.CompilationTimes(0.0, 0.0)
    return None  # vLLM 0.11
