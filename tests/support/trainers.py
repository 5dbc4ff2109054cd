"""Builds the commands for the GRPO recipes, with one set of names for both trainers' settings.

The tests and the benchmarks both use it.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hyrea_plugins.evaluation import trainer_logs
from hyrea_plugins.utils.frameworks import installed_trainer
from hyrea_plugins.utils.recipes import RECIPES

IS_VERL = installed_trainer() == "verl"
SHIPPED_RECIPE = RECIPES / ("hyrea_grpo_verl.yaml" if IS_VERL else "hyrea_grpo.yaml")
FOLDER = "saved"
LOG = f"{FOLDER}/experiment_log.jsonl"
ENVIRONMENT = {"VERL_FILE_LOGGER_PATH": LOG}
# For benchmarks. A CPU has no kernel for packed rows, so padding is faster.
ONLY_STEPS = {"padding_free": False, "save_every": -1, "validate_every": -1, "validate_first": False}


class _Keys(NamedTuple):
    """The recipe's keys that one of our settings stands for."""

    easyr1: list[str]
    verl: list[str]


_ACTOR = "actor_rollout_ref.actor"
_ROLLOUT = "actor_rollout_ref.rollout"
_KEYS = {
    "model": _Keys(["worker.actor.model.model_path"], ["actor_rollout_ref.model.path"]),
    "problems": _Keys(["data.train_files"], ["data.train_files"]),
    "prompt_length": _Keys(["data.max_prompt_length"], ["data.max_prompt_length"]),
    "response_length": _Keys(["data.max_response_length"], ["data.max_response_length"]),
    "batch": _Keys(
        ["data.rollout_batch_size", "worker.actor.global_batch_size"],
        ["data.train_batch_size", f"{_ACTOR}.ppo_mini_batch_size"],
    ),
    "steps": _Keys(["trainer.max_steps"], ["trainer.total_training_steps"]),
    "lr": _Keys(["worker.actor.optim.lr"], [f"{_ACTOR}.optim.lr"]),
    "seed": _Keys(["data.seed", "worker.rollout.seed"], ["data.seed", f"{_ROLLOUT}.seed"]),
    "temperature": _Keys(["worker.rollout.temperature"], [f"{_ROLLOUT}.temperature"]),
    "top_p": _Keys(["worker.rollout.top_p"], [f"{_ROLLOUT}.top_p"]),
    "tensor_parallel": _Keys(["worker.rollout.tensor_parallel_size"], [f"{_ROLLOUT}.tensor_model_parallel_size"]),
    "padding_free": _Keys(["worker.actor.padding_free"], ["actor_rollout_ref.model.use_remove_padding"]),
    "dynamic_batching": _Keys(["worker.actor.dynamic_batching"], [f"{_ACTOR}.use_dynamic_bsz"]),
    "micro_batch": _Keys(
        [
            "worker.actor.micro_batch_size_per_device_for_update",
            "worker.actor.micro_batch_size_per_device_for_experience",
        ],
        [
            f"{_ACTOR}.ppo_micro_batch_size_per_gpu",
            f"{_ROLLOUT}.log_prob_micro_batch_size_per_gpu",
            "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu",
        ],
    ),
    "max_tokens_per_gpu": _Keys([], [f"{_ACTOR}.ppo_max_token_len_per_gpu"]),
    "lora_rank": _Keys(["worker.actor.model.lora.rank"], ["actor_rollout_ref.model.lora_rank"]),
    "kl_loss": _Keys(["algorithm.use_kl_loss"], [f"{_ACTOR}.use_kl_loss"]),
    "save_every": _Keys(["trainer.save_freq"], ["trainer.save_freq"]),
    "validate_every": _Keys(["trainer.val_freq"], ["trainer.test_freq"]),
    "validate_first": _Keys(["trainer.val_before_train"], ["trainer.val_before_train"]),
    "folder": _Keys(["trainer.save_checkpoint_path"], ["trainer.default_local_dir"]),
    "logger": _Keys(["trainer.logger"], ["trainer.logger"]),
}


def command(*overrides: str, recipe: Path = SHIPPED_RECIPE, **settings: object) -> list[str]:
    """The installed trainer's command. `settings` have our names, and `overrides` are the trainer's own."""
    if IS_VERL:
        launch = ["verl.trainer.main_ppo", "--config-dir", str(recipe.parent), "--config-name", recipe.stem]
    else:
        launch = ["verl.trainer.main", f"config={recipe}"]
    return [sys.executable, "-m", *launch, *as_overrides(**settings), *overrides]


def as_overrides(**settings: object) -> list[str]:
    """Translates our settings into the installed trainer's `key=value` arguments."""
    settings = {"folder": FOLDER, "logger": "[console,file]", **settings}
    overrides = [] if IS_VERL else [f"algorithm.disable_kl={not settings.get('kl_loss')}"]
    for name, value in settings.items():
        keys = _KEYS[name].verl if IS_VERL else _KEYS[name].easyr1
        overrides += [f"{key}={value}" for key in keys]
    return overrides


def hyrea_options(**options: object) -> list[str]:
    """The overrides that set these `hyrea:` options, whether or not the recipe lists them."""
    prefix = "++" if IS_VERL else ""
    return [f"{prefix}hyrea.{name}={value}" for name, value in options.items()]


def stock_recipe(folder: Path, problems: Mapping[str, object]) -> Path:
    """Writes the shipped recipe without HyRea, and the problems as `stock.parquet`. Its reward is very cheap."""
    from datasets import Dataset
    from omegaconf import OmegaConf

    recipe = OmegaConf.load(SHIPPED_RECIPE)
    del recipe.hyrea
    reward_file = folder.absolute() / "reward.py"
    rows = [{"problem": question, "answer": str(gold)} for question, gold in problems.items()]
    if IS_VERL:
        del recipe.actor_rollout_ref.model.external_lib
        del recipe.actor_rollout_ref.rollout.agent
        recipe.reward = {"custom_reward_function": {"path": str(reward_file), "name": "reward"}}
        reward_file.write_text("def reward(solution_str, **rest):\n    return len(solution_str) % 2\n")
        for row in rows:
            row["data_source"] = "stock"
            row["reward_model"] = {"ground_truth": row["answer"]}
            row["problem"] = [{"role": "user", "content": row["problem"]}]
    else:
        recipe.worker.reward = {"reward_function": f"{reward_file}:reward"}
        reward_file.write_text(
            "def reward(rows):\n    return [{'overall': len(row['response']) % 2} for row in rows]\n"
        )
    (folder / FOLDER).mkdir()  # for verl's file logger
    Dataset.from_list(rows).to_parquet(folder / "stock.parquet")
    OmegaConf.save(recipe, folder / "stock.yaml")
    return folder.absolute() / "stock.yaml"


def run(title: str, arguments: Sequence[str], folder: Path, steps: int) -> None:
    """Runs a command with a progress bar, as the demo does."""
    from hyrea_plugins.demo.pipeline import run_stage

    (folder / "logs").mkdir(parents=True, exist_ok=True)
    os.environ.update(ENVIRONMENT)
    run_stage(title, "grpo", arguments, folder, r" step:\d+ - |Step \d+", steps)


def read_steps(folder: Path) -> dict[int, dict[str, float]]:
    """Each step's metrics, from the log of the last launch in this folder."""
    return trainer_logs.read_steps([folder / LOG])
