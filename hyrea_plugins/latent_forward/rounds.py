"""The input rule, computed exactly and with each token once.

Each row is cut before every `<latent>`. Round r runs the r-th piece of all rows together, without padding. A piece
starts with the last hidden state of the piece before it, and attends to its row's keys from earlier rounds.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from ..errors import HyReaError
from ..method.spec import require_spec
from ..utils.devices import compute_dtype
from .attention import choose_kernel
from .checkpointing import layers_with_room
from .layer import Carried, Context, normalise, run_layer
from .plan import Plan, make_plan
from .sharding import is_sharded
from .supported_models import check_layer, check_model_config


def latent_hidden_states(
    model: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None
) -> torch.Tensor:
    """The last hidden states, [batch, length, hidden], when each `<latent>` is fed the hidden state before it.

    Gradients flow through the latents. Padding may be on either side, and its hidden states are zero.
    """
    plan = plan_batch(model, input_ids, attention_mask)
    if is_sharded(model.get_decoder().layers[0]):
        raise HyReaError("latent_hidden_states needs whole weights, but ZeRO-3 or FSDP has sharded this model's.")
    embeddings = model.get_input_embeddings()(input_ids.flatten()[plan.order])
    packed, _ = run_rounds(model.get_decoder(), embeddings, plan)
    padded = packed.new_zeros(input_ids.numel(), packed.shape[1]).index_copy(0, plan.order, packed)
    return padded.unflatten(0, input_ids.shape)


def plan_batch(model: Any, input_ids: torch.Tensor, attention_mask: torch.Tensor | None) -> Plan:
    spec = require_spec(model.config)
    check_model_config(model.config)
    real = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
    if input_ids.dim() != 2 or real.shape != input_ids.shape:
        raise HyReaError(f"input_ids and attention_mask must be [batch, length], got {input_ids.shape}, {real.shape}.")
    return make_plan(input_ids == spec.latent_id, real, input_ids.device)


def run_rounds(
    decoder: Any, embeddings: torch.Tensor, plan: Plan, frozen: Callable[[Any], Any] | None = None, lean: bool = False
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """From embeddings to last hidden states, both [tokens, hidden] in the plan's order, and each later round's latents.

    With `frozen`, what it returns runs in place of each layer and of the final norm, and the latents require a
    gradient. If `lean`, each layer is asked for and run again in the backward. Under gradient checkpointing, so is each
    layer whose activations the device has no room to spare for.
    """
    fetch = frozen or (lambda module: module)
    recomputed = 0
    if torch.is_grad_enabled() and (lean or (decoder.gradient_checkpointing and decoder.training)):
        recomputed = len(decoder.layers) - (0 if lean else layers_with_room(decoder, embeddings, plan))
    contexts, memory_shape = _contexts(decoder, embeddings, plan)
    carried = [Carried(embeddings.new_empty(memory_shape, dtype=contexts[0].dtype), {}) for _ in decoder.layers]

    def run(number: int, hidden: torch.Tensor, context: Context, state: Carried) -> tuple[torch.Tensor, Carried]:
        layer = fetch(decoder.layers[number])
        if context is contexts[0]:
            check_layer(layer)
        return run_layer(layer, hidden, context, state)

    norm = fetch(decoder.norm)
    outputs: list[torch.Tensor] = []
    latents = []
    for context, hidden in zip(contexts, embeddings.split([len(each.cos) for each in contexts]), strict=True):
        if outputs:
            latent = outputs[-1].index_select(0, context.round.sources).to(hidden.dtype)
            latents.append(latent.requires_grad_() if frozen else latent)
            hidden = hidden.index_copy(0, context.round.latents, latent)
        for number, state in enumerate(carried):
            # Never reentrant, whatever the model asks for: that kind would lose the gradient between rounds.
            hidden, carried[number] = (
                checkpoint(run, number, hidden, context, state, use_reentrant=False)
                if number < recomputed
                else run(number, hidden, context, state)
            )
        outputs.append(normalise(norm, hidden))
    return torch.cat(outputs), latents


def _contexts(decoder: Any, embeddings: torch.Tensor, plan: Plan) -> tuple[list[Context], tuple[int, int, int]]:
    """Also returns the shape of a layer's keys and values."""
    config, device = decoder.config, embeddings.device
    dtype = compute_dtype(embeddings)
    cos, sin = (table[0, :, None] for table in decoder.rotary_emb.forward(embeddings, plan.positions[None]))
    size = cos.shape[-1]
    sin = torch.cat([-sin[..., : size // 2], sin[..., size // 2 :]], dim=-1)
    kernel = choose_kernel(device, dtype, config.num_attention_heads, config.num_key_value_heads, size)
    contexts = [
        Context(this, kernel(this.piece_lengths, this.seen_lengths), cos[this.tokens], sin[this.tokens], dtype)
        for this in plan.rounds
    ]
    return contexts, (len(embeddings), 2 * config.num_key_value_heads, size)
