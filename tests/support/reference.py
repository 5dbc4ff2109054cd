"""The loss and the decoding rule in their plainest form, on top of the plain input rule in `method/reference.py`."""

import torch

from hyrea_plugins.method import reference as input_rule


def hidden_states(model, ids, feedback=True, detach=False):
    """Returns [length, hidden]. The controls are `feedback=False`, `feedback="zeros"` and `detach=True`."""
    feed_by_feedback = {
        True: torch.detach if detach else torch.clone,
        False: None,
        "zeros": torch.zeros_like,
    }
    return input_rule.hidden_states(model, ids, feed_by_feedback[feedback])


def loss(model, rows, prompt_lengths, switch_weight=4.0, **controls):
    """The cold start's loss (equation 5), one token at a time."""
    key = model.config.hyrea
    marker_weights = {key["start_id"]: switch_weight, key["latent_id"]: 0.0, key["end_id"]: switch_weight}
    total_loss = 0
    total_weight = 0
    for ids, prompt_length in zip(rows, prompt_lengths, strict=True):
        log_probs = model.lm_head(hidden_states(model, ids, **controls)).log_softmax(-1)
        for position in range(prompt_length, len(ids)):
            target = ids[position]
            weight = marker_weights.get(target, 1.0)
            total_loss = total_loss - weight * log_probs[position - 1, target]
            total_weight += weight
    return total_loss / total_weight


def forced_token(key, ids):
    """Returns the token that must follow `ids`, or None if the model chooses. `key` is the config's `hyrea` key."""
    if ids[-1] not in (key["start_id"], key["latent_id"]):
        return None
    num_latents = key["latents_per_span"]
    span_is_full = ids[-num_latents:] == [key["latent_id"]] * num_latents
    return key["end_id"] if span_is_full else key["latent_id"]


def free_log_probs(model, hidden):
    """Returns the next token's log-probabilities outside a span, where two of the markers are banned."""
    key = model.config.hyrea
    logits = model.lm_head(hidden)
    logits[..., [key["latent_id"], key["end_id"]]] = -torch.inf
    return logits.log_softmax(-1)


@torch.no_grad()
def greedy(model, prompt, max_tokens, feedback=True, banned=()):
    """Returns the response that greedy decoding must give."""
    ids = list(prompt)
    for _ in range(max_tokens):
        token = forced_token(model.config.hyrea, ids)
        if token is None:
            next_log_probs = free_log_probs(model, hidden_states(model, ids, feedback)[-1])
            next_log_probs[list(banned)] = -torch.inf
            token = int(next_log_probs.argmax())
        ids.append(token)
        if token == model.config.eos_token_id:
            break
    return ids[len(prompt) :]


@torch.no_grad()
def log_probs(model, prompt, response, feedback=True):
    """Returns the log-probability of each response token. One that breaks the decoding rule gets minus infinity."""
    ids = [*prompt, *response]
    next_log_probs = free_log_probs(model, hidden_states(model, ids, feedback))
    result = []
    for position, token in enumerate(response, start=len(prompt)):
        forced = forced_token(model.config.hyrea, ids[:position])
        if forced is None:
            result.append(next_log_probs[position - 1, token].item())
        elif token == forced:
            result.append(0.0)
        else:
            result.append(-torch.inf)
    return torch.tensor(result)
