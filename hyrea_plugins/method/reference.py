"""The input rule (equation 3 of the paper), in its plainest form.

An ordinary token's input is its embedding, E(token). A `<latent>`'s input is instead the last hidden state of the
position before it, taken after the final norm and not scaled. With two latents per span:

    token           So       <start-latent>       <latent>    <latent>    <end-latent>
    input           E(So)    E(<start-latent>)    h1          h2          E(<end-latent>)
    hidden state    h0       h1                   h2          h3          h4

The token ids therefore determine every latent, in a prompt as in a response. `decoding.py` says how they are chosen.

The loop below takes one row, keeps no cache, and runs a whole new pass for each latent. Training and decoding use
faster forms, which the tests and `hyrea doctor` check against this one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import torch

from .spec import require_spec

if TYPE_CHECKING:
    from transformers import PreTrainedModel

Feed = Callable[[torch.Tensor], torch.Tensor]


def hidden_states(model: PreTrainedModel, token_ids: Sequence[int], feed: Feed | None = torch.clone) -> torch.Tensor:
    """Returns the last hidden states of one row, [length, hidden]. Gradients flow through the latents.

    `feed` turns a hidden state into the next input. The default is the method, and any other value is a control:
    `torch.detach` cuts the gradient, `torch.zeros_like` feeds zeros, and None feeds `<latent>`'s own embedding.
    """
    latent_id = require_spec(model.config).latent_id
    embeddings = model.get_input_embeddings()
    inputs = embeddings(torch.tensor(token_ids, device=model.device))  # [length, hidden]
    for position, token_id in enumerate(token_ids):
        if token_id == latent_id and feed is not None:
            previous_hidden = _transformer(model, inputs[:position])[-1:]  # [1, hidden]
            inputs = torch.cat([inputs[:position], feed(previous_hidden), inputs[position + 1 :]])
    return _transformer(model, inputs)


def _transformer(model: PreTrainedModel, inputs: torch.Tensor) -> torch.Tensor:
    """Equation 1: the stock forward from input vectors to last hidden states, both [length, hidden]."""
    decoder = model.get_decoder()
    return decoder(inputs_embeds=inputs[None], use_cache=False).last_hidden_state[0]
