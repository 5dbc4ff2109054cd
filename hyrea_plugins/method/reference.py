"""The input rule in its plainest form, to check the fast forms against: no cache, and a new pass for each latent."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .spec import require_spec


def hidden_states(model: Any, ids: Sequence[int], feed: Callable[[torch.Tensor], torch.Tensor] | None) -> torch.Tensor:
    """[length, hidden]. `feed` turns a hidden state into the next input; with None, there is no feedback."""
    decoder, latent_id = model.get_decoder(), require_spec(model.config).latent_id
    inputs = model.get_input_embeddings()(torch.tensor(ids, device=model.device))
    for at, token in enumerate(ids):
        if feed and token == latent_id:
            before = decoder(inputs_embeds=inputs[None, :at], use_cache=False).last_hidden_state[0, -1:]
            inputs = torch.cat([inputs[:at], feed(before), inputs[at + 1 :]])
    return decoder(inputs_embeds=inputs[None], use_cache=False).last_hidden_state[0]
