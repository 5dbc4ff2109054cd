"""Runs the installed GRPO trainer on a tiny model, through its own command, on Ray, with the real vLLM."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import pytest

from easyr1_ext import cluster
from hyrea_plugins.utils.frameworks import installed_trainer
from tests.support import tiny, trainers

needs_trainer = pytest.mark.skipif(
    not installed_trainer(), reason="neither verl nor a checkout of EasyR1 is importable"
)
needs_easyr1 = pytest.mark.skipif(installed_trainer() != "easyr1", reason="no checkout of EasyR1 is importable")
SETTINGS = {"problems": "problems.jsonl", "prompt_length": 64, "response_length": 32, "batch": 4, "lr": 1e-3}
PROBLEMS = {f"Is {number} the answer?": 1 + number % 2 for number in range(40)}
_UNUSABLE_PROBLEM = {"A <latent>?": 1}
_PROBE = Path(__file__).with_name("probe")


def train(folder, model, *overrides, ranks=1, status=0, until=None, environment=None, **settings):
    """Runs the trainer in the folder, and returns all that it printed. It is killed once `until()` holds."""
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
