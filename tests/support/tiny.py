"""Tiny models with random weights, and ways to run the real commands on them."""

import tempfile
import time
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import hyrea_plugins as hyrea
from hyrea_plugins.demo.model import make_tokenizer
from hyrea_plugins.demo.processes import offline_environment, supervised
from hyrea_plugins.utils.frameworks import installed_trainer

BOXES = [r"\boxed{1}", r"\boxed{2}"]  # each is one token, so that a random model sometimes gives an answer
BIAS = 0  # the hidden coordinate that `hyrea_model` keeps positive

_NEVER = -15.0  # a bias that leaves a token next to no probability
_SWITCH_RATE = 0.35  # the share of positions at which <start-latent> is the likeliest token
_TIMEOUT_SECONDS = 1200
_QUOTED_LENGTH = 6000  # characters from the end of a failed command's output

needs_verl = pytest.mark.skipif(installed_trainer() != "verl", reason="upstream verl is not installed")


def plain_tokenizer():
    tokenizer = make_tokenizer(["The answer is one. Then we add two and take three."])
    tokenizer.add_tokens(BOXES)
    return tokenizer


def plain_model(model_type="qwen2", spare_rows=0, attention="sdpa", tokenizer=None, **config):
    """Returns a model with no markers, and its tokenizer. `spare_rows` are embeddings that no token uses."""
    tokenizer = tokenizer or plain_tokenizer()
    torch.manual_seed(0)
    settings = {
        "vocab_size": len(tokenizer) + spare_rows,
        "hidden_size": 64,
        "head_dim": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "max_position_embeddings": 512,
        "rope_theta": 500.0,
        "initializer_range": 0.15,
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    settings.update(config)
    model_config = AutoConfig.for_model(model_type, **settings)
    model = AutoModelForCausalLM.from_config(model_config, attn_implementation=attention)
    return model.eval(), tokenizer


@torch.no_grad()
def hyrea_model(latents_per_span=1, banned_bias=_NEVER, ascii_only=False, **options):
    """Returns a model that opens spans, boxes an answer and stops by itself, and its tokenizer.

    One hidden coordinate stays positive, so that column of the LM head acts as a bias for each token. By default the
    two banned markers have next to no probability, as after a cold start. With `ascii_only`, responses can be compared
    as text.
    """
    model, tokenizer = plain_model(**options)
    spec = hyrea.add_markers(model, tokenizer, latents_per_span)
    _keep_bias_coordinate_positive(model)
    lm_head = model.lm_head.weight
    lm_head[spec.start_id] = lm_head[0].flip(0)  # so that the decision to switch depends on the context

    bias = lm_head[:, BIAS]
    bias.zero_()
    bias[[spec.latent_id, spec.end_id]] = banned_bias
    bias[[*tokenizer.convert_tokens_to_ids(BOXES), tokenizer.eos_token_id]] = 0.8
    if ascii_only:
        bias[[token for token in range(spec.start_id) if not _is_printable_ascii(tokenizer.decode([token]))]] = _NEVER
    bias[spec.start_id] = _bias_for_switching(model, spec)
    return model, tokenizer


def _keep_bias_coordinate_positive(model):
    """The embeddings set it, and no layer reads or writes it."""
    embeddings = model.get_input_embeddings().weight
    embeddings.mul_(4)
    embeddings[:, BIAS] = 5.0
    for layer in model.model.layers:
        layer.input_layernorm.weight[BIAS] = 0
        layer.post_attention_layernorm.weight[BIAS] = 0
        layer.self_attn.o_proj.weight[BIAS] = 0
        layer.mlp.down_proj.weight[BIAS] = 0


def _is_printable_ascii(text):
    return text.isascii() and text.isprintable()


def _bias_for_switching(model, spec):
    hidden = model.model(torch.tensor([text_ids(200, seed=0)])).last_hidden_state[0]
    logits = model.lm_head(hidden)
    shortfall = logits[:, : spec.start_id].amax(-1) - logits[:, spec.start_id]
    bias_to_win = shortfall / hidden[:, BIAS]
    return bias_to_win.quantile(_SWITCH_RATE)


def save(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def text_ids(count, seed):
    """Returns random ids of ordinary tokens."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(200, (count,), generator=generator).tolist()


def run(command, folder, status=0, until=None, **environment):
    """Runs a command on the CPU, offline, and returns all that it printed. It is killed once `until()` holds."""
    log = Path(folder, "command.log")
    with tempfile.TemporaryDirectory(prefix="hyrea-") as scratch:
        environment = {**offline_environment(scratch), **environment}
        with supervised([str(part) for part in command], log, folder, environment) as process:
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while process.poll() is None:
                assert time.monotonic() < deadline, log.read_text(errors="replace")[-_QUOTED_LENGTH:]
                if until and until():
                    process.kill()
                time.sleep(0.05)
    output = log.read_text(errors="replace")
    assert process.returncode == status, output[-_QUOTED_LENGTH:]
    return output
