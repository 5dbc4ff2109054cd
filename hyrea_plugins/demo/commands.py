"""The demo's command lines: the shipped recipes, with overrides for a tiny model. Paths are in the demo's folder."""

import sys
from collections.abc import Mapping

from ..utils.recipes import RECIPES

SFT_UPDATES = 700
COLD_START_UPDATES = 2600
GRPO_STEPS = 8
LOG_EVERY = 10  # updates
MAX_TOKENS = 96  # in a response

GRPO_LOG = "hyrea/hyrea_grpo_verl.jsonl"  # where verl's file logger writes
GRPO_MODEL = f"grpo/global_step_{GRPO_STEPS}/actor/huggingface"

TRAIN = (sys.executable, "-m", "llamafactory.cli", "train")
EVALUATE = (sys.executable, "-m", "hyrea_plugins", "eval")
BENCHMARK = ("--benchmark", "Held out=test.jsonl", "--max-tokens", str(MAX_TOKENS))


def sft(seed: int) -> list[str]:
    """The arguments of `TRAIN` for plain SFT from random weights, which is a cold start that replaces no step."""
    return _llamafactory_arguments("random", "sft", SFT_UPDATES, seed, {"max_replaced_steps": 0})


def cold_start(seed: int) -> list[str]:
    """The arguments of `TRAIN` for the cold start.

    Four of a solution's five steps are replaced. Each gets a span of its own, since its result is needed for the next.
    """
    hyrea_options = {
        "latents_per_span": 2,  # with one, a model this small learns the task on some seeds only
        "max_replaced_steps": 4,
        "max_replaced_share": 0.8,
        "merge_adjacent": False,
        "data_growth": 0.3,
        "switch_weight": 1,
        "readout_weight": 4,
    }
    return _llamafactory_arguments("sft", "cold_start", COLD_START_UPDATES, seed, hyrea_options)


def grpo(seed: int) -> list[str]:
    """The whole command for GRPO under upstream verl."""
    overrides = {
        "actor_rollout_ref.model.path": "cold_start",
        "actor_rollout_ref.model.use_remove_padding": False,
        "actor_rollout_ref.actor.ppo_mini_batch_size": 16,
        "actor_rollout_ref.actor.optim.lr": 1e-5,
        "actor_rollout_ref.actor.checkpoint.save_contents": "[hf_model]",
        "actor_rollout_ref.rollout.seed": seed,
        "data.train_files": "train.jsonl",
        "data.train_batch_size": 16,
        "data.max_prompt_length": 64,
        "data.max_response_length": MAX_TOKENS,
        "data.train_max_samples": 1024,
        "hyrea.validation_rows": 64,
        "trainer.total_training_steps": GRPO_STEPS,
        "trainer.val_before_train": False,
        "trainer.logger": "[console,file]",
        "trainer.default_local_dir": "grpo",
        "hydra.run.dir": "logs/hydra",
    }
    recipe = ["--config-dir", str(RECIPES), "--config-name", "hyrea_grpo_verl"]
    return [sys.executable, "-m", "verl.trainer.main_ppo", *recipe, *_as_assignments(overrides)]


def evaluate(models_by_label: Mapping[str, str]) -> list[str]:
    """The whole command that evaluates these models on the held-out problems."""
    return [*EVALUATE, *_as_assignments(models_by_label), *BENCHMARK, "--output", "eval", "--rewards", GRPO_LOG]


def _llamafactory_arguments(
    model: str, output: str, updates: int, seed: int, hyrea_options: Mapping[str, object]
) -> list[str]:
    overrides = {
        "model_name_or_path": model,
        "output_dir": output,
        "dataset_dir": ".",
        "dataset": "problems",
        "default_system": "null",
        "preprocessing_num_workers": "null",
        "seed": seed,
        "max_steps": updates,
        "per_device_train_batch_size": 32,
        "learning_rate": 3e-3,
        "adam_beta2": 0.98,
        "lr_scheduler_type": "cosine",
        "warmup_steps": 50,
        "disable_gradient_checkpointing": True,
        "logging_steps": LOG_EVERY,
        "disable_tqdm": True,
        "save_steps": updates + 1,
        **{f"hyrea.{name}": value for name, value in hyrea_options.items()},
    }
    return [str(RECIPES / "hyrea_sft.yaml"), *_as_assignments(overrides)]


def _as_assignments(values: Mapping[str, object]) -> list[str]:
    return [f"{name}={value}" for name, value in values.items()]
