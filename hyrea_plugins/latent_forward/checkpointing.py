"""Decides how much of gradient checkpointing a step needs.

On a GPU a small batch waits for Python, once for each layer and round, and checkpointing doubles that wait. But a small
batch also has small activations, so they are kept while there is memory to spare. The gradient is the same either way.
"""

from typing import Any

import torch

from ..utils.devices import free_bytes, total_bytes
from .plan import Plan

DEVICES = ("cuda",)  # a CPU does not wait for Python, and shares its memory with the whole machine


def layers_with_room(decoder: Any, embeddings: torch.Tensor, plan: Plan) -> int:
    """How many layers' activations fit in half of what a fully checkpointed step would leave free."""
    device, config, layers = embeddings.device, decoder.config, len(decoder.layers)
    if device.type not in DEVICES:
        return 0
    key_width = 2 * config.num_key_value_heads * decoder.layers[0].self_attn.head_dim
    values = len(embeddings) * (8 * config.hidden_size + 4 * config.intermediate_size)
    values += sum(len(each.seen) for each in plan.rounds) * key_width
    layer = values * embeddings.element_size()
    gradients = sum(weight.numel() * weight.element_size() for weight in decoder.parameters() if weight.requires_grad)
    checkpointed = layer + layers * len(embeddings) * (config.hidden_size + key_width) * embeddings.element_size()
    reserve = total_bytes(device) // 10  # for the logits, and the sharding library's buffers
    spare = free_bytes(device) - gradients - checkpointed - reserve
    return min(layers, max(0, spare // 2 // layer))
