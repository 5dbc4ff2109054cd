"""Two ways to decode a HyRea model without this package."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from transformers import DynamicCache

from benchmarks.support.models import SPEC

if TYPE_CHECKING:
    from transformers import PreTrainedModel
    from vllm import LLM


@torch.no_grad()
def cached_loop(model: PreTrainedModel, prompts: torch.Tensor, length: int) -> None:
    """Decodes one request at a time in transformers, with a KV cache. `prompts` is [requests, prompt length]."""
    embed = model.get_input_embeddings()
    for prompt in prompts:
        embeddings = embed(prompt[None])
        cache = DynamicCache()
        forced_tokens: list[int] = []
        for _ in range(length):
            output = model.model(inputs_embeds=embeddings, past_key_values=cache, use_cache=True)
            hidden = output.last_hidden_state[:, -1:]
            if forced_tokens:
                token = forced_tokens.pop(0)
            else:
                probabilities = model.lm_head(hidden[0]).softmax(-1)
                token = int(probabilities.multinomial(1))
            if token == SPEC.start_id:
                forced_tokens = SPEC.span[1:]
            embeddings = hidden if token == SPEC.latent_id else embed(prompt.new_tensor([[token]]))


@torch.no_grad()
def resubmit(llm: LLM, model: PreTrainedModel, prompts: torch.Tensor, length: int) -> None:
    """Stops stock vLLM at each span, and at once sends the request again as embeddings, with the prefix cache on.

    vLLM returns no hidden states, so a copy of the model in transformers computes each latent.
    """
    from vllm import SamplingParams

    llm.reset_prefix_cache()
    engine = llm.llm_engine
    embed = model.get_input_embeddings()
    total_length = prompts.shape[1] + length
    embeddings_by_request = {str(index): embed(prompt) for index, prompt in enumerate(prompts)}

    def submit(request_id: str) -> None:
        embeddings = embeddings_by_request[request_id]
        tokens_left = total_length - len(embeddings)
        if tokens_left > 0:
            params = SamplingParams(max_tokens=tokens_left, ignore_eos=True, stop_token_ids=[SPEC.start_id])
            engine.add_request(request_id, {"prompt_embeds": embeddings}, params)

    def append_text_and_span(request_id: str, token_ids: list[int]) -> None:
        """`token_ids` ends with `<start-latent>`."""
        embeddings = torch.cat([embeddings_by_request[request_id], embed(prompts.new_tensor(token_ids))])
        latent = model.model(inputs_embeds=embeddings[None], use_cache=False).last_hidden_state[0, -1:]
        span_end = embed(prompts.new_tensor([SPEC.end_id]))
        embeddings_by_request[request_id] = torch.cat([embeddings, latent, span_end])

    for request_id in embeddings_by_request:
        submit(request_id)
    while engine.has_unfinished_requests():
        for output in engine.step():
            token_ids = output.outputs[0].token_ids
            if output.finished and token_ids[-1] == SPEC.start_id:
                append_text_and_span(output.request_id, token_ids)
                submit(output.request_id)
