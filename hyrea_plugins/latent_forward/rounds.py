"""The latent forward in one pass, which computes each token once.

`plan.py` cuts each row before every `<latent>`. Round r runs the r-th piece of all rows together, without padding. A
piece's first input is the last hidden state of the piece before it (equation 3 of the paper), and it attends to its
row's keys from earlier rounds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ..errors import HyReaError
from ..utils.devices import compute_dtype
from .attention import choose_attention
from .checkpointing import count_layers_that_fit
from .interface import HiddenStates, LatentForward, Loss, LossFunction
from .layer import LayerState, RoundContext, apply_norm, run_layer
from .plan import Plan, plan_batch
from .sharding import is_sharded
from .supported_models import check_layer

if TYPE_CHECKING:
    from transformers import PreTrainedModel


class Rounds(LatentForward):
    """The fastest way. It needs whole weights, and holds every weight's whole gradient until its backward ends."""

    description = "one pass"

    def compute_loss(
        self, model: PreTrainedModel, input_ids: torch.Tensor, attention_mask: torch.Tensor, loss_function: LossFunction
    ) -> Loss:
        plan = plan_batch(model, input_ids, attention_mask)
        return loss_function(_hidden_states(model, input_ids, plan), model.get_output_embeddings())


def latent_hidden_states(
    model: PreTrainedModel, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None
) -> torch.Tensor:
    """The last hidden states, [batch, length, hidden], when each `<latent>` is fed the hidden state before it.

    Gradients flow through the latents. Padding may be on either side, and its hidden states are zero.
    """
    plan = plan_batch(model, input_ids, attention_mask)
    if is_sharded(model.get_decoder().layers[0]):
        raise HyReaError("latent_hidden_states needs whole weights, but ZeRO-3 or FSDP has sharded this model's.")
    return _hidden_states(model, input_ids, plan).padded()


def _hidden_states(model: PreTrainedModel, input_ids: torch.Tensor, plan: Plan) -> HiddenStates:
    embeddings = model.get_input_embeddings()(input_ids.flatten()[plan.positions])
    output = run_rounds(model.get_decoder(), embeddings, plan)
    return HiddenStates(output.hidden, plan.positions, input_ids.shape, plan.source_positions)


class RoundsOutput(NamedTuple):
    hidden: torch.Tensor  # [tokens, hidden], in packed order
    latents: list[torch.Tensor]  # [rows, hidden] for each round after the first: the inputs at its `<latent>` tokens


def run_rounds(
    decoder: PreTrainedModel,
    embeddings: torch.Tensor,
    plan: Plan,
    get_frozen: Callable[[nn.Module], nn.Module] | None = None,
    recompute_all: bool = False,
) -> RoundsOutput:
    """Runs the decoder on `embeddings`, [tokens, hidden] in packed order.

    The last two arguments are for `two_pass.py`. With `get_frozen`, the copy that it returns runs in place of each
    layer and of the final norm, and the latents require a gradient although no weight does. With `recompute_all`, each
    layer is asked for and run again in the backward, so its copy is not kept until then.
    """
    contexts = _make_contexts(decoder, embeddings, plan)
    recomputed_layers = _count_recomputed_layers(decoder, embeddings, plan, recompute_all)
    cache_shape = (len(embeddings), 2 * decoder.config.num_key_value_heads, contexts[0].cos.shape[-1])
    states = [LayerState(embeddings.new_empty(cache_shape, dtype=contexts[0].dtype), {}) for _ in decoder.layers]
    final_norm = get_frozen(decoder.norm) if get_frozen else decoder.norm

    def run(
        index: int, hidden: torch.Tensor, context: RoundContext, state: LayerState
    ) -> tuple[torch.Tensor, LayerState]:
        layer = get_frozen(decoder.layers[index]) if get_frozen else decoder.layers[index]
        if context is contexts[0]:
            check_layer(layer)
        return run_layer(layer, hidden, context, state, is_checkpointed=index < recomputed_layers)

    outputs: list[torch.Tensor] = []
    latents = []
    round_inputs = embeddings.split([len(context.cos) for context in contexts])
    for context, hidden in zip(contexts, round_inputs, strict=True):
        if outputs:  # the input rule: in every round but the first, each piece starts with a <latent>
            latent = outputs[-1].index_select(0, context.round.source_indices).to(hidden.dtype)
            if get_frozen:
                latent.requires_grad_()
            latents.append(latent)
            hidden = hidden.index_copy(0, context.round.latent_indices, latent)
        for index, state in enumerate(states):
            if index < recomputed_layers:
                # Never reentrant, whatever the model asks for: that kind would lose the gradient between rounds.
                hidden, states[index] = checkpoint(run, index, hidden, context, state, use_reentrant=False)
            else:
                hidden, states[index] = run(index, hidden, context, state)
        outputs.append(apply_norm(final_norm, hidden))
    return RoundsOutput(torch.cat(outputs), latents)


def _count_recomputed_layers(
    decoder: PreTrainedModel, embeddings: torch.Tensor, plan: Plan, recompute_all: bool
) -> int:
    """How many layers, counted from the first, run under gradient checkpointing."""
    if not torch.is_grad_enabled():
        return 0
    if recompute_all:
        return len(decoder.layers)
    if decoder.gradient_checkpointing and decoder.training:
        return len(decoder.layers) - count_layers_that_fit(decoder, embeddings, plan)
    return 0


def _make_contexts(decoder: PreTrainedModel, embeddings: torch.Tensor, plan: Plan) -> list[RoundContext]:
    config = decoder.config
    dtype = compute_dtype(embeddings)
    cos, sin = decoder.rotary_emb.forward(embeddings, plan.position_ids[None])  # both [1, tokens, head_dim]
    cos = cos[0, :, None]
    sin = sin[0, :, None]
    head_dim = cos.shape[-1]
    signed_sin = torch.cat([-sin[..., : head_dim // 2], sin[..., head_dim // 2 :]], dim=-1)
    make_attention = choose_attention(
        embeddings.device, dtype, config.num_attention_heads, config.num_key_value_heads, head_dim
    )
    return [
        RoundContext(
            round=this_round,
            attend=make_attention(this_round.query_lengths, this_round.key_lengths),
            cos=cos[this_round.tokens],
            signed_sin=signed_sin[this_round.tokens],
            dtype=dtype,
        )
        for this_round in plan.rounds
    ]
