"""A run that is killed, and started again with the same command, ends with the same weights."""

import json
import os
import shutil
import signal
from functools import partial

import pytest
import torch
import transformers

from hyrea_plugins.errors import HyReaError
from tests.support import sft


@pytest.fixture
def settings(settings):
    """8 updates, 2 in each stage."""
    changes = {"optim": "adamw_torch", "learning_rate": 1e-3, "warmup_steps": 3, "save_steps": 3}
    return {**settings, **changes, "per_device_train_batch_size": 4, "save_total_limit": 1}


def die_at(method, step, rank):
    """The last rank is killed as it enters the method."""
    original = getattr(transformers.Trainer, method)

    def dying(trainer, *args, **kwargs):
        if trainer.state.global_step == step and rank == trainer.args.world_size - 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(trainer, *args, **kwargs)

    setattr(transformers.Trainer, method, dying)


slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("set_up", "method", "step", "resumes_from"),
    [
        (None, "training_step", 5, 4),
        (None, "_save_optimizer_and_scheduler", 4, 3),
        (None, "_save_rng_state", 2, None),
        (None, "save_metrics", 8, 8),
        ("lora", "training_step", 5, 4),
        ("zero3", "_save_rng_state", 4, 3),
        *(slow(name, "_save_rng_state", 4, 3) for name in ("ddp", "zero2", "fsdp", "fsdp2")),
    ],
)
def test_a_killed_run_ends_with_the_same_weights(settings, tmp_path, set_up, method, step, resumes_from):
    def job(folder):
        changes = {"output_dir": str(tmp_path / folder), "gradient_accumulation_steps": 1}
        if set_up in sft.SET_UPS:
            return sft.on_two_ranks(set_up, settings, **changes)
        lora = {"finetuning_type": "lora", "lora_dropout": 0.2} if set_up else {}
        return {"merged": sft.recipe(settings, **changes, **lora), "ranks": 1}

    sft.run_ranks(**job("whole"))
    codes, _ = sft.launch(**job("killed"), before=partial(die_at, method, step))
    assert codes[-1] == -signal.SIGKILL
    output = sft.run_ranks(**job("killed"))
    if resumes_from:
        assert f"last finished checkpoint is {tmp_path}/killed/checkpoint-{resumes_from}." in output
    for folder in ("", "stage-0", "stage-1", "stage-2"):
        assert torch.equal(sft.weights(tmp_path / "killed" / folder), sft.weights(tmp_path / "whole" / folder))


def test_each_stage_ends_with_a_checkpoint(settings):
    out = sft.run(settings, save_steps=100, save_total_limit=None)
    assert sorted(path.name for path in out.glob("checkpoint-*")) == [f"checkpoint-{step}" for step in (2, 4, 6, 8)]
    for stage, folder in enumerate([out / "stage-0", out / "stage-1", out / "stage-2", out], 1):
        assert torch.equal(sft.weights(folder), sft.weights(out / f"checkpoint-{2 * stage}"))


def test_the_micro_batch_may_change_on_resuming(settings, tmp_path):
    settings.update(optim="sgd", learning_rate=0.1, save_total_limit=None)
    whole = sft.train(settings)
    changes = {
        "per_device_train_batch_size": 1,
        "gradient_accumulation_steps": 4,
        "output_dir": str(tmp_path / "again"),
    }
    again = sft.train(settings, resume_from_checkpoint=str(tmp_path / "out" / "checkpoint-3"), **changes)
    assert (again - whole).abs().max() < 1e-6
    assert [entry["step"] for entry in sft.logs(tmp_path / "again") if "stage" in entry] == [*range(1, 9)]


def test_another_runs_checkpoint_is_refused(settings, checkpoint, tmp_path):
    out = sft.run(settings)
    before = sft.weights(out)
    for changes, cause in [
        ({"model_name_or_path": checkpoint}, "another starting model"),
        ({"max_samples": 7}, "other data"),
        ({"hyrea": {"latents_per_span": 2}}, "hyrea.latents_per_span = 1"),
        ({"per_device_train_batch_size": 8}, "global_batch = 4"),
        ({"num_train_epochs": 2}, r"stage_updates = \[2, 2, 2, 2\]"),
        ({"resume_from_checkpoint": str(out / "stage-0")}, "not a finished checkpoint"),
    ]:
        with pytest.raises(HyReaError, match=cause):
            sft.run(settings, **changes)
    assert torch.equal(sft.weights(out), before)

    shutil.rmtree(out)
    sft.run(settings, save_only_model=True)
    with pytest.raises(HyReaError, match="no optimizer"):
        sft.run(settings)


def test_a_run_record_of_format_1_resumes(settings, tmp_path):
    settings.update(save_total_limit=None)
    whole = sft.train(settings)
    checkpoint = tmp_path / "out" / "checkpoint-3"
    hashes = json.loads((checkpoint / "hyrea_cold_start.json").read_text())["run"]
    run = {
        "starting_model": hashes["starting_model"],
        "data": hashes["data"],
        "seed": 42,
        "global_batch": 4,
        "stage_updates": [2, 2, 2, 2],
        "hyrea.latents_per_span": 1,
        "hyrea.max_replaced_steps": 3,
        "hyrea.max_replaced_share": 1.0,
        "hyrea.selection": "entropy",
        "hyrea.merge_adjacent": True,
        "hyrea.data_growth": 0.0,
        "hyrea.switch_weight": 4,
        "hyrea.readout_weight": 0,
    }
    record = {"format_version": 1, "has_optimizer": True, "run": run}
    (checkpoint / "hyrea_cold_start.json").write_text(json.dumps(record))
    settings.update(resume_from_checkpoint=str(checkpoint), output_dir=str(tmp_path / "again"))
    with pytest.raises(HyReaError, match=r"hyrea\.share_stages = None"):
        sft.run(settings, hyrea={"share_stages": 3})
    assert torch.equal(sft.train(settings), whole)
