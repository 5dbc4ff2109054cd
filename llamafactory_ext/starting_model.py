"""The model that ranks the steps: a whole copy of the starting model, loaded only if some rows are not yet scored."""

import contextvars
import copy
import gc
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from accelerate import cpu_offload
from accelerate.utils import patch_environment
from accelerate.utils.memory import clear_device_cache
from llamafactory.hparams import FinetuningArguments
from llamafactory.model import load_model
from transformers.integrations import deepspeed

from hyrea_plugins.cold_start.entropy_cache import Blocks, Entropies, score_blocks
from hyrea_plugins.utils.devices import free_bytes
from hyrea_plugins.utils.fingerprint import model_fingerprint

from .hub import hub_options

FITS = 0.85  # of the free memory; a larger model is streamed from the host's


class StartingModel:
    def __init__(self, tokenizer: Any, model_args: Any, args: Any) -> None:
        self._tokenizer, self._model_args, self._args = tokenizer, model_args, args
        self._model: Any = None
        self.fingerprint = model_fingerprint(
            model_args.model_name_or_path,
            model_args.adapter_name_or_path or (),
            model_args.adapter_folder,
            **hub_options(model_args),
        )

    def score(self, blocks: Blocks) -> Entropies:
        settings = self._model_args
        dtype = settings.compute_dtype or torch.float32
        rope = settings.rope_scaling and f"{settings.rope_scaling} {settings.model_max_length}"
        name = hashlib.sha256(f"{self.fingerprint} {dtype} {rope}".encode()).hexdigest()
        show_progress = self._args.should_log and not self._args.disable_tqdm
        return score_blocks(blocks, name, lambda: self._get(dtype), self._args.device, show_progress)

    def release(self) -> None:
        """Also makes the random state the same whether or not a model was loaded."""
        if self._model is not None:
            self._model = None
            gc.collect()
            clear_device_cache()
        transformers.set_seed(self._args.seed)

    def _get(self, dtype: torch.dtype) -> Any:
        if self._model is None:
            settings, device = copy.copy(self._model_args), self._args.device
            settings.device_map = None
            with _unsharded():  # and in an empty context, where LLaMA-Factory does not know of the cold start
                model = contextvars.Context().run(load_model, self._tokenizer, settings, FinetuningArguments())
            for weight in model.parameters():  # not the buffers: RoPE's must stay in float32
                weight.data = weight.data.to(dtype)
            fits = model.get_memory_footprint() < FITS * free_bytes(device)
            self._model = model.to(device) if fits else cpu_offload(model, device)
        return self._model


@contextmanager
def _unsharded() -> Iterator[None]:
    """transformers shards, or leaves empty, any model that loads while ZeRO-3 or FSDP is set up."""
    config = deepspeed._hf_deepspeed_config_weak_ref
    deepspeed.unset_hf_deepspeed_config()
    try:
        with patch_environment(FSDP_CPU_RAM_EFFICIENT_LOADING="false"):
            yield
    finally:
        deepspeed._hf_deepspeed_config_weak_ref = config
