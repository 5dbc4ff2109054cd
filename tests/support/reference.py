"""The method in its plainest form: one row at a time, no cache, and a whole new pass for each latent."""

import torch

from hyrea_plugins.method import reference as plain


def hidden_states(model, ids, feedback=True, detach=False):
    """[length, hidden]. `feedback=False` and `detach=True` are the controls, as is "zeros"."""
    feeds = {True: torch.detach if detach else torch.clone, False: None, "zeros": torch.zeros_like}
    return plain.hidden_states(model, ids, feeds[feedback])


def loss(model, rows, prompt_lengths, switch_weight=4.0, **controls):
    key = model.config.hyrea
    weight_of = {key["start_id"]: switch_weight, key["latent_id"]: 0.0, key["end_id"]: switch_weight}
    total = weights = 0
    for ids, prompt_length in zip(rows, prompt_lengths, strict=True):
        log_probs = model.lm_head(hidden_states(model, ids, **controls)).log_softmax(-1)
        for at in range(prompt_length, len(ids)):
            total = total - weight_of.get(ids[at], 1.0) * log_probs[at - 1, ids[at]]
            weights += weight_of.get(ids[at], 1.0)
    return total / weights


def forced_token(key, ids):
    if ids[-1] not in (key["start_id"], key["latent_id"]):
        return None
    span_is_full = ids[-key["latents_per_span"] :] == [key["latent_id"]] * key["latents_per_span"]
    return key["end_id"] if span_is_full else key["latent_id"]


def free_log_probs(model, hidden):
    logits = model.lm_head(hidden)
    logits[..., [model.config.hyrea["latent_id"], model.config.hyrea["end_id"]]] = -torch.inf
    return logits.log_softmax(-1)


@torch.no_grad()
def greedy(model, prompt, max_tokens, feedback=True, banned=()):
    ids = list(prompt)
    while len(ids) < len(prompt) + max_tokens:
        token = forced_token(model.config.hyrea, ids)
        if token is None:
            free = free_log_probs(model, hidden_states(model, ids, feedback)[-1])
            free[list(banned)] = -torch.inf
            token = int(free.argmax())
        ids.append(token)
        if token == model.config.eos_token_id:
            break
    return ids[len(prompt) :]


@torch.no_grad()
def log_probs(model, prompt, response, feedback=True):
    """Of each token of a response. A token that breaks the decoding rule gets minus infinity."""
    ids = [*prompt, *response]
    free = free_log_probs(model, hidden_states(model, ids, feedback))
    result = []
    for at in range(len(prompt), len(ids)):
        forced = forced_token(model.config.hyrea, ids[:at])
        result.append(free[at - 1, ids[at]].item() if forced is None else 0.0 if ids[at] == forced else -torch.inf)
    return torch.tensor(result)
