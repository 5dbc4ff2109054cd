"""Decides how many layers a step with gradient checkpointing really needs to run again.

On a GPU a small batch waits for Python, once for each layer and round, and checkpointing doubles that wait. But a small
batch also has small activations, so they are kept while there is memory to spare. The gradient is the same either way.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from ..utils.devices import free_bytes, total_bytes
from .plan import Plan
from .regather import MAX_KEPT_KEYS_PER_TOKEN

if TYPE_CHECKING:
    from transformers import PreTrainedModel

DEVICE_TYPES = ("cuda",)  # a CPU does not wait for Python, and shares its memory with the whole machine


def count_layers_that_fit(decoder: PreTrainedModel, embeddings: torch.Tensor, plan: Plan) -> int:
    """How many layers' activations fit in half of the memory that a fully checkpointed step would leave free."""
    device = embeddings.device
    if device.type not in DEVICE_TYPES:
        return 0
    config = decoder.config
    layer_count = len(decoder.layers)
    token_count = len(embeddings)
    key_value_width = 2 * config.num_key_value_heads * decoder.layers[0].self_attn.head_dim

    # An estimate of what one layer saves for the backward: its activations, and the rounds' copies of the keys.
    activation_count = token_count * (8 * config.hidden_size + 4 * config.intermediate_size)
    copied_keys = sum(len(this_round.key_indices) for this_round in plan.rounds)
    activation_count += min(copied_keys, MAX_KEPT_KEYS_PER_TOKEN * token_count) * key_value_width
    layer_bytes = activation_count * embeddings.element_size()

    # A fully checkpointed step holds one layer's activations, and every layer's input, keys and values.
    input_bytes = token_count * (config.hidden_size + key_value_width) * embeddings.element_size()
    checkpointed_bytes = layer_bytes + layer_count * input_bytes
    trained_weights = (weight for weight in decoder.parameters() if weight.requires_grad)
    gradient_bytes = sum(weight.numel() * weight.element_size() for weight in trained_weights)
    reserved_bytes = total_bytes(device) // 10  # for the logits, and the sharding library's buffers

    spare_bytes = free_bytes(device) - gradient_bytes - checkpointed_bytes - reserved_bytes
    return min(layer_count, max(0, spare_bytes // 2 // layer_bytes))
