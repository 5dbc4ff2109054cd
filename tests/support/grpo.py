"""Runs the installed GRPO trainer on a tiny model, through its own command, on Ray, with the real vLLM."""

import json
import os
import pickle
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from tokenizers.processors import TemplateProcessing

from easyr1_ext import cluster
from hyrea_plugins.method.spec import START
from hyrea_plugins.utils.frameworks import installed_trainer
from tests.support import tiny, trainers

needs_trainer = pytest.mark.skipif(
    not installed_trainer(), reason="neither verl nor a checkout of EasyR1 is importable"
)
needs_easyr1 = pytest.mark.skipif(installed_trainer() != "easyr1", reason="no checkout of EasyR1 is importable")
SETTINGS = {"problems": "problems.jsonl", "prompt_length": 64, "response_length": 32, "batch": 4, "lr": 1e-3}
PROBLEMS = {f"Is {number} the answer?": 1 + number % 2 for number in range(40)}
_UNUSABLE_PROBLEM = {"A <latent>?": 1}
# In the manner of DeepSeek-R1's, with a date as in Llama 3.2's.
THINKING_TEMPLATE = (
    "{{ bos_token }}{{ strftime_now('%Y') }}{% for message in messages %}{{ message['content'] }}{% endfor %}"
    "{% if add_generation_prompt %}<reply><think>\n{% if enable_thinking is false %}</think>{% endif %}{% endif %}"
)
_PROBE = Path(__file__).with_name("probe")


def train(folder, model, *overrides, ranks=1, status=0, until=None, environment=None, **settings):
    """Runs the trainer in the folder, and returns all that it printed. It is killed once `until()` holds."""
    if "problems" not in settings:
        write_problems(folder)
    command = trainers.command(*overrides, **{**SETTINGS, "model": model, **settings})
    environment = {
        "PYTHONPATH": python_path_with(_PROBE),
        "HYREA_CPU_RANKS": str(ranks),
        **trainers.ENVIRONMENT,
        **(environment or {}),
    }
    return tiny.run(command, folder, status, until, **environment)


def write_problems(folder):
    rows = [{"problem": question, "answer": gold} for question, gold in (PROBLEMS | _UNUSABLE_PROBLEM).items()]
    (folder / SETTINGS["problems"]).write_text("\n".join(json.dumps(row) for row in rows))


@torch.no_grad()
def save_thinking_model(folder):
    """Saves a model whose prompts open the thinking, and whose tags are special tokens.

    Like DeepSeek-R1-Distill-Qwen, it has Qwen's type but no `<|im_end|>`, and its tokenizer adds a BOS token. It stops
    at the tokenizer's `<eos>`, which the generation config lacks, and at two tokens that only that config names.
    """
    biases = {"<begin>": -15.0, "<reply>": -15.0, "<think>": -15.0, "</think>": 1.0, "<stop>": 0.6}
    model, tokenizer = tiny.hyrea_model(latents_per_span=2, spare_rows=3 + len(biases))
    tokenizer.add_tokens(list(biases), special_tokens=True)
    ids = {token: tokenizer.convert_tokens_to_ids(token) for token in biases}
    for token, bias in biases.items():
        model.lm_head.weight[ids[token], tiny.BIAS] = bias
    model.lm_head.weight[tokenizer.eos_token_id, tiny.BIAS] = 0.6
    model.lm_head.weight[tokenizer.convert_tokens_to_ids(START), tiny.BIAS] += 0.25  # against the added rivals
    model.generation_config.eos_token_id = [tokenizer.pad_token_id, ids["<stop>"]]
    tokenizer.bos_token = "<begin>"
    tokenizer.unk_token = None
    adds_bos = TemplateProcessing(single="<begin> $A", special_tokens=[("<begin>", ids["<begin>"])])
    tokenizer.backend_tokenizer.post_processor = adds_bos
    tokenizer.chat_template = THINKING_TEMPLATE
    tiny.save(folder, model, tokenizer)
    for path in Path(folder).glob("*.json"):
        path.write_text(path.read_text(encoding="utf-8").replace("<|im_end|>", "<eos>"), encoding="utf-8")
    return str(folder)


def read_gradients(path):
    """Yields what the probe saved of each micro-batch: its rows, and their gradient as [tokens, hidden]."""
    with path.open("rb") as file:
        while file.peek(1):
            rows, gradient = pickle.load(file)
            yield rows, gradient[0, : sum(len(row) for row in rows)]


def python_path_with(folder):
    """This process's PYTHONPATH, with the folder in front."""
    inherited = os.environ.get("PYTHONPATH")
    return f"{folder}{os.pathsep}{inherited}" if inherited else str(folder)


def load_recipe(recipe, *overrides, **settings):
    """The config that the trainer's command builds from a recipe, before it calls any of its checks."""
    from omegaconf import OmegaConf

    overrides = [*trainers.as_overrides(**settings), *overrides]
    if trainers.IS_VERL:
        from hydra import compose, initialize_config_dir

        with initialize_config_dir(str(recipe.parent), version_base=None):
            return compose(recipe.stem, ["hydra.searchpath=[pkg://verl.trainer.config]", *overrides])
    from verl.trainer.config import PPOConfig

    defaults = OmegaConf.structured(PPOConfig())
    return OmegaConf.to_object(OmegaConf.merge(defaults, OmegaConf.load(recipe), OmegaConf.from_dotlist(overrides)))


def check_recipe(recipe, *overrides, **settings):
    """Does in this process what the trainer's command does before it starts Ray, and returns the config."""
    config = load_recipe(recipe, *overrides, **settings)
    with mock.patch.object(cluster, "_is_hyrea_job", False):  # so that a HyRea recipe leaves no trace
        if trainers.IS_VERL:
            from verl.utils.config import validate_config

            validate_config(config, use_reference_policy=False, use_critic=False)
        else:
            config.deep_post_init()
    return config


def last_saved(folder):
    """The step that the trainer would resume from, or 0."""
    tracker_name = "latest_checkpointed_iteration.txt" if trainers.IS_VERL else "checkpoint_tracker.json"
    tracker = folder / trainers.FOLDER / tracker_name
    text = tracker.read_text() if tracker.exists() else ""
    if not text:  # the trainer may have opened the file, and not yet written it
        return 0
    return int(text) if trainers.IS_VERL else json.loads(text)["last_global_step"]


def checkpoint_folder(folder, step):
    return folder / trainers.FOLDER / f"global_step_{step}"


def merge(folder, step):
    """Merges a checkpoint's shards with the commands in the docs, and returns the Hugging Face folder."""
    actor = checkpoint_folder(folder, step) / "actor"
    if trainers.IS_VERL:
        options = ["merge", "--backend", "fsdp", "--local_dir", actor, "--target_dir", "merged"]
        tiny.run([sys.executable, "-m", "verl.model_merger", *options], folder)
        return folder / "merged"
    import verl

    merger = Path(verl.__file__).parents[1] / "scripts/model_merger.py"
    tiny.run([sys.executable, merger, "--local_dir", actor], folder)
    return actor / "huggingface"


def check_parity(steps):
    """Asserts that the rollouts had spans, and that the actor gave them the same log-probabilities."""
    assert steps
    for step in steps.values():
        assert step["hyrea/log_prob_gap_max"] < 1e-4
        assert step["reward/spans"] > 0.5
        assert step["hyrea/log_prob_gap_after_spans"] > 0
    assert any(step["actor/grad_norm"] > 0 for step in list(steps.values())[:-1])  # so parity has survived an update
