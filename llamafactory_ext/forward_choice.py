"""Chooses the `LatentForward` that suits a recipe's way of sharding."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.latent_forward.interface import LatentForward
from hyrea_plugins.latent_forward.rounds import Rounds
from hyrea_plugins.latent_forward.two_pass import TwoPass
from hyrea_plugins.utils.devices import total_bytes

from .recipe import Recipe, read_setting, shards_weights, zero_stage

if TYPE_CHECKING:
    from transformers import PretrainedConfig, Trainer

MAX_GRADIENT_SHARE = 0.25  # of a device's memory: under ZeRO-2, a larger whole gradient is never held


def choose_forward(recipe: Recipe, options: ColdStartOptions, trainer: Trainer) -> LatentForward:
    """One pass where that is possible, since it is faster. All ranks call this together and get the same answer."""
    if _requires_two_passes(recipe, options):
        return TwoPass(options.gather_share)
    is_free_to_choose = options.two_pass is None and _two_pass_obstacle(recipe, trainer.model.config) is None
    if is_free_to_choose and zero_stage(recipe) == 2 and _whole_gradient_is_too_large(trainer):
        return TwoPass(options.gather_share)
    return Rounds()


def check_forward(recipe: Recipe, options: ColdStartOptions, config: PretrainedConfig) -> None:
    """Refuses a recipe that needs two passes, but has a setting under which they would not be exact."""
    obstacle = _two_pass_obstacle(recipe, config)
    if obstacle and _requires_two_passes(recipe, options):
        raise HyReaError(
            f"ZeRO-3, FSDP and `hyrea.two_pass` train in two passes, which cannot be used with {obstacle}."
        )


def _requires_two_passes(recipe: Recipe, options: ColdStartOptions) -> bool:
    return bool(options.two_pass) or shards_weights(recipe)


def _two_pass_obstacle(recipe: Recipe, config: PretrainedConfig) -> str | None:
    """The setting, if any, under which two passes would not be exact, and what to do about it."""
    if recipe.get("fp16") or read_setting(recipe, "deepspeed.fp16.enabled") is True:
        return "`fp16`, whose loss scale the first pass lacks. Use bf16"
    if recipe.get("lora_dropout") and recipe.get("finetuning_type") != "full":
        return "`lora_dropout`, which would differ between the passes. Set it to 0"
    if config.attention_dropout:
        return "this model's attention_dropout, which would differ between the passes. Set it to 0 in config.json"
    return None


def _whole_gradient_is_too_large(trainer: Trainer) -> bool:
    """Whether that is so on any rank."""
    device = trainer.args.device
    gradient_bytes = trainer.model.num_parameters(only_trainable=True) * (2 if trainer.args.bf16 else 4)
    is_too_large = torch.tensor([float(gradient_bytes > MAX_GRADIENT_SHARE * total_bytes(device))], device=device)
    return bool(trainer.accelerator.gather(is_too_large).any())
