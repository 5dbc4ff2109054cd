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

BOXES = [r"\boxed{1}", r"\boxed{2}"]


def plain_model(model_type="qwen2", spare_rows=0, attention="sdpa", **config):
    tokenizer = make_tokenizer(["The answer is one. Then we add two and take three."])
    tokenizer.add_tokens(BOXES)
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
    config = AutoConfig.for_model(model_type, **{**settings, **config})
    return AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval(), tokenizer


@torch.no_grad()
def hyrea_model(latents_per_span=1, banned_bias=-15.0, ascii_only=False, **options):
    """The first hidden coordinate stays positive, so the LM head's first column acts as a bias for each token.

    By default the two banned tokens have next to no probability, as after a cold start.
    """
    model, tokenizer = plain_model(**options)
    spec = hyrea.add_markers(model, tokenizer, latents_per_span)
    model.get_input_embeddings().weight.mul_(4)[:, 0] = 5.0
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight[0] = layer.mlp.down_proj.weight[0] = 0
        layer.input_layernorm.weight[0] = layer.post_attention_layernorm.weight[0] = 0
    head = model.lm_head.weight
    head[spec.start_id] = head[0].flip(0)  # so that the decision to switch depends on the context
    head[:, 0] = 0
    head[[spec.latent_id, spec.end_id], 0] = banned_bias
    head[tokenizer.convert_tokens_to_ids(BOXES), 0] = head[tokenizer.eos_token_id, 0] = 0.8
    if ascii_only:  # so that responses can be compared as text
        texts = [tokenizer.decode([token]) for token in range(spec.start_id)]
        head[[token for token, text in enumerate(texts) if not (text.isascii() and text.isprintable())], 0] = -15.0
    hidden = model.model(torch.tensor([text_ids(200, 0)])).last_hidden_state[0]
    logits = model.lm_head(hidden)
    to_win = (logits[:, : spec.start_id].amax(-1) - logits[:, spec.start_id]) / hidden[:, 0]
    head[spec.start_id, 0] = to_win.quantile(0.35)
    return model, tokenizer


def save(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def text_ids(count, seed):
    return torch.randint(200, (count,), generator=torch.Generator().manual_seed(seed)).tolist()


def run(command, folder, status=0, until=None, **environment):
    """Runs a command on the CPU, offline, and returns all that it printed. It is killed once `until()` holds."""
    log = Path(folder, "command.log")
    with tempfile.TemporaryDirectory(prefix="hyrea-") as scratch:
        environment = {**offline_environment(scratch), **environment}
        with supervised([str(part) for part in command], log, folder, environment) as process:
            deadline = time.monotonic() + 1200
            while process.poll() is None:
                assert time.monotonic() < deadline, log.read_text(errors="replace")[-6000:]
                if until and until():
                    process.kill()
                time.sleep(0.05)
    output = log.read_text(errors="replace")
    assert process.returncode == status, output[-6000:]
    return output


needs_verl = pytest.mark.skipif(installed_trainer() != "verl", reason="upstream verl is not installed")
