"""Runs the shipped GRPO recipes on the CPU, with one set of names for both trainers' settings. The tests use it too."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hyrea_plugins.evaluation import trainer_logs as rewards
from hyrea_plugins.utils.frameworks import installed_trainer
from hyrea_plugins.utils.recipes import RECIPES

FOLDER, LOG = "saved", "saved/experiment_log.jsonl"
ENVIRONMENT = {"VERL_FILE_LOGGER_PATH": LOG}
# For benchmarks. A CPU has no kernel for packed rows, so padding is faster.
ONLY_STEPS = {"padding_free": False, "save_every": -1, "validate_every": -1, "validate_first": False}
_ACTOR, _ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
_NAMES = {  # under EasyR1, and under verl
    "model": ("worker.actor.model.model_path", "actor_rollout_ref.model.path"),
    "problems": ("data.train_files", "data.train_files"),
    "prompt_length": ("data.max_prompt_length", "data.max_prompt_length"),
    "response_length": ("data.max_response_length", "data.max_response_length"),
    "batch": (
        "data.rollout_batch_size worker.actor.global_batch_size",
        f"data.train_batch_size {_ACTOR}.ppo_mini_batch_size",
    ),
    "steps": ("trainer.max_steps", "trainer.total_training_steps"),
    "lr": ("worker.actor.optim.lr", f"{_ACTOR}.optim.lr"),
    "seed": ("data.seed worker.rollout.seed", f"data.seed {_ROLLOUT}.seed"),
    "temperature": ("worker.rollout.temperature", f"{_ROLLOUT}.temperature"),
    "tensor_parallel": ("worker.rollout.tensor_parallel_size", f"{_ROLLOUT}.tensor_model_parallel_size"),
    "padding_free": ("worker.actor.padding_free", "actor_rollout_ref.model.use_remove_padding"),
    "dynamic_batching": ("worker.actor.dynamic_batching", f"{_ACTOR}.use_dynamic_bsz"),
    "micro_batch": (
        "worker.actor.micro_batch_size_per_device_for_update worker.actor.micro_batch_size_per_device_for_experience",
        f"{_ACTOR}.ppo_micro_batch_size_per_gpu {_ROLLOUT}.log_prob_micro_batch_size_per_gpu "
        "actor_rollout_ref.ref.log_prob_micro_batch_size_per_gpu",
    ),
    "max_tokens_per_gpu": ("", f"{_ACTOR}.ppo_max_token_len_per_gpu"),
    "lora_rank": ("worker.actor.model.lora.rank", "actor_rollout_ref.model.lora_rank"),
    "kl_loss": ("algorithm.use_kl_loss", f"{_ACTOR}.use_kl_loss"),
    "save_every": ("trainer.save_freq", "trainer.save_freq"),
    "validate_every": ("trainer.val_freq", "trainer.test_freq"),
    "validate_first": ("trainer.val_before_train", "trainer.val_before_train"),
    "folder": ("trainer.save_checkpoint_path", "trainer.default_local_dir"),
    "logger": ("trainer.logger", "trainer.logger"),
}


def command(*overrides: str, recipe: Path | None = None, **settings: Any) -> list[str]:
    is_verl = installed_trainer() == "verl"
    recipe = recipe or _shipped()
    if is_verl:
        words = ["verl.trainer.main_ppo", "--config-dir", str(recipe.parent), "--config-name", recipe.stem]
    else:
        words = ["verl.trainer.main", f"config={recipe}", f"algorithm.disable_kl={not settings.get('kl_loss')}"]
    settings = {"folder": FOLDER, "logger": "[console,file]", **settings}
    words += [f"{name}={value}" for key, value in settings.items() for name in _NAMES[key][is_verl].split()]
    return [sys.executable, "-m", *words, *overrides]


def _shipped() -> Path:
    return RECIPES / ("hyrea_grpo_verl.yaml" if installed_trainer() == "verl" else "hyrea_grpo.yaml")


def stock_recipe(folder: Path, problems: Mapping[str, object]) -> Path:
    """The shipped recipe without HyRea, for the problems in `stock.parquet`. Its reward costs next to nothing."""
    from datasets import Dataset
    from omegaconf import OmegaConf

    recipe: Any = OmegaConf.load(_shipped())
    reward, rows = folder.absolute() / "reward.py", [{"problem": q, "answer": str(a)} for q, a in problems.items()]
    del recipe.hyrea
    if installed_trainer() == "verl":
        del recipe.actor_rollout_ref.model.external_lib, recipe.actor_rollout_ref.rollout.agent
        recipe.reward = {"custom_reward_function": {"path": str(reward), "name": "score"}}
        reward.write_text("def score(solution_str, **rest):\n    return len(solution_str) % 2\n")
        for row in rows:
            row.update(data_source="stock", reward_model={"ground_truth": row["answer"]})
            row.update(problem=[{"role": "user", "content": row["problem"]}])
    else:
        recipe.worker.reward = {"reward_function": f"{reward}:score"}
        reward.write_text("def score(rows):\n    return [{'overall': len(row['response']) % 2} for row in rows]\n")
    (folder / FOLDER).mkdir()  # for verl's file logger
    Dataset.from_list(rows).to_parquet(folder / "stock.parquet")
    OmegaConf.save(recipe, folder / "stock.yaml")
    return folder.absolute() / "stock.yaml"


def run(title: str, words: list[str], folder: Path, steps: int) -> None:
    from hyrea_plugins.demo.pipeline import run_stage

    (folder / "logs").mkdir(parents=True, exist_ok=True)
    os.environ.update(ENVIRONMENT)
    run_stage(title, "grpo", words, folder, r" step:\d+ - |Step \d+", steps)


def read_steps(folder: Path) -> dict[int, dict[str, float]]:
    return rewards.read_steps([folder / LOG])
