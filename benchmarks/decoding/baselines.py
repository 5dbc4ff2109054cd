"""Two ways to decode a HyRea model without this package."""

from typing import Any

import torch
from transformers import DynamicCache

from benchmarks.support.common import SPEC


@torch.no_grad()
def cached_loop(model: Any, prompts: torch.Tensor, length: int) -> None:
    """One request at a time in transformers, with a KV cache."""
    embed = model.get_input_embeddings()
    for prompt in prompts:
        inputs, cache, forced = embed(prompt[None]), DynamicCache(), []
        for _ in range(length):
            hidden = model.model(inputs_embeds=inputs, past_key_values=cache, use_cache=True)[0][:, -1:]
            token = forced.pop(0) if forced else int(model.lm_head(hidden[0]).softmax(-1).multinomial(1))
            forced = forced or SPEC.span[1:] * (token == SPEC.start_id)
            inputs = hidden if token == SPEC.latent_id else embed(prompt.new_tensor([[token]]))


@torch.no_grad()
def resubmit(llm: Any, model: Any, prompts: torch.Tensor, length: int) -> None:
    """Stock vLLM stops at each span, and at once gets the request again as embeddings, with its prefix cache on.

    It returns no hidden states, so a copy of the model in transformers computes each latent.
    """
    from vllm import SamplingParams

    llm.reset_prefix_cache()
    engine, embed = llm.llm_engine, model.get_input_embeddings()
    inputs = {str(number): embed(prompt) for number, prompt in enumerate(prompts)}

    def submit(name: str) -> None:
        if (left := prompts.shape[1] + length - len(inputs[name])) > 0:
            settings = SamplingParams(max_tokens=left, ignore_eos=True, stop_token_ids=[SPEC.start_id])
            engine.add_request(name, {"prompt_embeds": inputs[name]}, settings)

    for name in inputs:
        submit(name)
    while engine.has_unfinished_requests():
        for output in engine.step():
            name, tokens = output.request_id, output.outputs[0].token_ids
            if output.finished and tokens[-1] == SPEC.start_id:
                so_far = torch.cat([inputs[name], embed(prompts.new_tensor(tokens))])
                latent = model.model(inputs_embeds=so_far[None], use_cache=False)[0][0, -1:]
                inputs[name] = torch.cat([so_far, latent, embed(prompts.new_tensor([SPEC.end_id]))])
                submit(name)
