"""The shipped recipes through each trainer's own command, on Ray, with the real vLLM."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
import tiny
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from hyrea_plugins.spec import find_spec

VERL = [sys.executable, "-m", "verl.trainer.main_ppo", "--config-dir", tiny.RECIPES, "--config-name", "hyrea_grpo_verl"]
EASYR1 = [sys.executable, "-m", "verl.trainer.main", f"config={tiny.RECIPES / 'hyrea_grpo.yaml'}"]
DATA = ["data.train_files=problems.jsonl", "data.max_prompt_length=64", "data.max_response_length=32"]
RANKS = [1, pytest.param(2, marks=pytest.mark.slow)]


def train(command, folder, ranks):
    """Three steps. The third, after the checkpoint of the second, is the control with no replay."""
    rows = [{"problem": f"Is {number} the answer?", "answer": 1 + number % 2} for number in range(40)]
    (folder / "problems.jsonl").write_text("\n".join(map(json.dumps, rows)))
    paths = [str(Path(__file__).with_name("probe")), *filter(None, [os.environ.get("PYTHONPATH")])]
    control = {"PYTHONPATH": os.pathsep.join(paths), "NO_REPLAY_AFTER": str(folder / "saved" / "global_step_2")}
    return tiny.run([*command, *DATA, "trainer.save_freq=2"], folder, HYREA_CPU_RANKS=str(ranks), **control)


def check(steps):
    first, after_update, control = steps
    assert all(step["reward/switches"] > 0.5 for step in steps)
    assert 0 < first["reward/accuracy"] < 1
    assert first["actor/grad_norm"] > 0
    assert first["hyrea/log_prob_gap_max"] < 1e-4
    assert after_update["hyrea/log_prob_gap_max"] < 1e-4
    assert control["hyrea/log_prob_gap_max"] > 1e-2


@tiny.needs_verl
@pytest.mark.parametrize("ranks", RANKS)
def test_verl_replays_the_rollouts(checkpoint, tmp_path, ranks):
    overrides = [
        f"model.path={checkpoint}",
        "actor.ppo_mini_batch_size=4",
        "actor.optim.lr=1e-3",
        "actor.use_kl_loss=true",
        "rollout.temperature=0.8",
        f"rollout.tensor_model_parallel_size={ranks}",
    ]
    sizes = ["data.train_batch_size=4", "trainer.total_training_steps=3", "trainer.default_local_dir=saved"]
    output = train([*VERL, *sizes, *(f"actor_rollout_ref.{override}" for override in overrides)], tmp_path, ranks)
    lines = re.findall(r"step:[123] - .*actor/grad_norm.*", output)
    number = r"([\w/]+):(?:np\.\w+\()?([-+.\de]+)"
    check([{name: float(value) for name, value in re.findall(number, line)} for line in lines])
    assert "36 problems for training and 4 for validation" in output

    merge = ["merge", "--backend", "fsdp", "--local_dir", "saved/global_step_2/actor", "--target_dir", "merged"]
    tiny.run([sys.executable, "-m", "verl.model_merger", *merge], tmp_path)
    before, after = (AutoModelForCausalLM.from_pretrained(path) for path in (checkpoint, tmp_path / "merged"))
    assert find_spec(after.config) == find_spec(before.config)
    assert not torch.equal(after.lm_head.weight, before.lm_head.weight.to(after.dtype))


@tiny.needs_easyr1
@pytest.mark.parametrize("ranks", RANKS)
def test_easyr1_replays_the_rollouts(checkpoint, tmp_path, ranks):
    overrides = [
        f"worker.actor.model.model_path={checkpoint}",
        "worker.actor.global_batch_size=4",
        "worker.actor.optim.lr=1e-3",
        "worker.rollout.temperature=0.8",
        f"worker.rollout.tensor_parallel_size={ranks}",
        "algorithm.disable_kl=false",
        "algorithm.use_kl_loss=true",
        "data.rollout_batch_size=4",
        "trainer.max_steps=3",
        "trainer.save_checkpoint_path=saved",
    ]
    train([*EASYR1, *overrides], tmp_path, ranks)
    logs = map(json.loads, (tmp_path / "saved" / "experiment_log.jsonl").read_text().splitlines())
    groups = ("actor", "hyrea", "reward")
    check([{f"{g}/{name}": value for g in groups for name, value in log[g].items()} for log in logs if "actor" in log])
    saved = AutoConfig.from_pretrained(tmp_path / "saved" / "global_step_2" / "actor" / "huggingface")
    assert find_spec(saved) == find_spec(AutoConfig.from_pretrained(checkpoint))


@tiny.needs_verl
def test_verl_refuses_before_ray_starts(checkpoint, tmp_path):
    bad = ["algorithm.use_kl_in_reward=true", "trainer.v1.trainer_mode=colocate_async"]
    output = tiny.run([*VERL, f"actor_rollout_ref.model.path={checkpoint}", *bad], tmp_path, status=1)
    assert "KL penalty in the reward" in output
    assert "Only the synchronous trainer" in output
    assert "Started a local Ray" not in output


@tiny.needs_easyr1
def test_easyr1_refuses_before_ray_starts(checkpoint, tmp_path):
    bad = ["algorithm.disable_kl=false", "algorithm.adv_estimator=remax"]
    output = tiny.run([*EASYR1, f"worker.actor.model.model_path={checkpoint}", *bad], tmp_path, status=1)
    assert "KL penalty in the reward" in output
    assert "adv_estimator must be" in output
    assert "Started a local Ray" not in output
