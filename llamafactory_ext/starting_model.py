"""The model that scores the steps: a whole copy of the starting model, loaded only if some rows are not yet scored."""

from __future__ import annotations

import contextvars
import copy
import gc
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from llamafactory.hparams import ModelArguments
    from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainingArguments

MAX_MEMORY_SHARE = 0.85  # of the device's free memory; a larger model is streamed from the host's


class StartingModel:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, model_args: ModelArguments, args: TrainingArguments) -> None:
        self._tokenizer = tokenizer
        self._model_args = model_args
        self._args = args
        self._dtype = model_args.compute_dtype or torch.float32
        self._model: PreTrainedModel | None = None
        self.fingerprint = model_fingerprint(
            model_args.model_name_or_path,
            adapters=model_args.adapter_name_or_path or (),
            adapter_subfolder=model_args.adapter_folder,
            **hub_options(model_args),
        )

    def score(self, blocks: Blocks) -> Entropies:
        show_progress = self._args.should_log and not self._args.disable_tqdm
        return score_blocks(blocks, self._cache_key(), self._get_model, self._args.device, show_progress)

    def release(self) -> None:
        """Frees the model. It also resets the random state, so that training is the same whether or not one loaded."""
        if self._model is not None:
            self._model = None
            gc.collect()
            clear_device_cache()
        transformers.set_seed(self._args.seed)

    def _cache_key(self) -> str:
        """A hash of all that decides the scores of given token ids."""
        rope = self._model_args.rope_scaling
        if rope:
            rope = f"{rope} {self._model_args.model_max_length}"
        return hashlib.sha256(f"{self.fingerprint} {self._dtype} {rope}".encode()).hexdigest()

    def _get_model(self) -> PreTrainedModel:
        if self._model is None:
            self._model = self._load_model()
        return self._model

    def _load_model(self) -> PreTrainedModel:
        model_args = copy.copy(self._model_args)
        model_args.device_map = None
        with _without_sharding():
            # An empty context has no cold-start job, so LLaMA-Factory loads the model as it is, with no markers added.
            model = contextvars.Context().run(load_model, self._tokenizer, model_args, FinetuningArguments())
        for weight in model.parameters():  # not the buffers: RoPE's must stay in float32
            weight.data = weight.data.to(self._dtype)
        device = self._args.device
        if model.get_memory_footprint() < MAX_MEMORY_SHARE * free_bytes(device):
            return model.to(device)
        return cpu_offload(model, device)


@contextmanager
def _without_sharding() -> Iterator[None]:
    """Otherwise transformers would shard, or leave empty, any model that loads while ZeRO-3 or FSDP is set up."""
    deepspeed_config = deepspeed._hf_deepspeed_config_weak_ref
    deepspeed.unset_hf_deepspeed_config()
    try:
        with patch_environment(FSDP_CPU_RAM_EFFICIENT_LOADING="false"):
            yield
    finally:
        deepspeed._hf_deepspeed_config_weak_ref = deepspeed_config
