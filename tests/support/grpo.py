"""Runs the installed GRPO trainer on a tiny model, through its own command, on Ray, with the real vLLM."""

import json
import os
import sys
from pathlib import Path

import pytest

from hyrea_plugins.utils.frameworks import installed_trainer
from tests.support import tiny, trainers

IS_VERL = installed_trainer() == "verl"
needs_trainer = pytest.mark.skipif(
    not installed_trainer(), reason="neither verl nor a checkout of EasyR1 is importable"
)
SETTINGS = {"problems": "problems.jsonl", "prompt_length": 64, "response_length": 32, "batch": 4, "lr": 1e-3}
PROBLEMS = {f"Is {number} the answer?": 1 + number % 2 for number in range(40)}


def train(folder, model, *overrides, ranks=1, status=0, until=None, environment=None, **settings):
    """Returns all that the run printed."""
    rows = [{"problem": problem, "answer": answer} for problem, answer in {**PROBLEMS, "A <latent>?": 1}.items()]
    (folder / "problems.jsonl").write_text("\n".join(map(json.dumps, rows)))
    paths = [str(Path(__file__).with_name("probe")), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {"PYTHONPATH": os.pathsep.join(paths), **trainers.ENVIRONMENT, **(environment or {})}
    command = trainers.command(*overrides, **{**SETTINGS, "model": model, **settings})
    return tiny.run(command, folder, status, until, HYREA_CPU_RANKS=str(ranks), **environment)


def last_saved(folder):
    """The step that the trainer would resume from."""
    tracker = folder / "saved" / ("latest_checkpointed_iteration.txt" if IS_VERL else "checkpoint_tracker.json")
    saved = json.loads((tracker.exists() and tracker.read_text()) or "0")
    return saved["last_global_step"] if isinstance(saved, dict) else saved


def merge(folder, step):
    """With the commands in the docs."""
    actor = folder / "saved" / f"global_step_{step}" / "actor"
    if IS_VERL:
        options = ["merge", "--backend", "fsdp", "--local_dir", actor, "--target_dir", "merged"]
        tiny.run([sys.executable, "-m", "verl.model_merger", *options], folder)
        return folder / "merged"
    import verl

    tiny.run([sys.executable, Path(verl.__file__).parents[1] / "scripts/model_merger.py", "--local_dir", actor], folder)
    return actor / "huggingface"


def check_parity(steps):
    assert steps
    for step in steps.values():
        assert step["hyrea/log_prob_gap_max"] < 1e-4
        assert step["reward/spans"] > 0.5
        assert step["hyrea/log_prob_gap_after_spans"] > 0
    assert any(step["actor/grad_norm"] > 0 for step in list(steps.values())[:-1])  # so parity has survived an update
