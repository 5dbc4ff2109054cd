"""The other ways to run GRPO, each through the trainer's own command."""

import shutil

import pytest
import torch
from omegaconf import OmegaConf
from peft import PeftModel
from transformers import AutoModelForCausalLM

from hyrea_plugins.method.spec import find_spec
from hyrea_plugins.utils.recipes import RECIPES
from tests.support import grpo, reference, tiny, trainers

pytestmark = [grpo.needs_trainer, pytest.mark.slow]
RECIPE_SUFFIX = "_verl" if trainers.IS_VERL else ""
PADDED = {"padding_free": False, "dynamic_batching": False, "micro_batch": 4}


@pytest.mark.parametrize(
    "settings",
    [{"tensor_parallel": 2, **PADDED}, {"temperature": 0.6, "kl_loss": True, "max_tokens_per_gpu": 256}],
    ids=["tensor parallel, padded", "data parallel, packed"],
)
def test_two_ranks(checkpoint, tmp_path, settings):
    control = {"NO_REPLAY_AFTER": str(grpo.checkpoint_folder(tmp_path, 2))}
    output = grpo.train(tmp_path, checkpoint, ranks=2, steps=3, save_every=2, status=1, environment=control, **settings)
    grpo.check_parity(trainers.read_steps(tmp_path))
    assert "At step 3, the rollouts' and the actor's log-probabilities differ" in output


@pytest.mark.parametrize("ranks", [1, 2])
def test_lora_with_the_plus_recipe(tmp_path, ranks):
    model, tokenizer = tiny.hyrea_model(latents_per_span=2)
    rounded = {name: weight.bfloat16() for name, weight in model.state_dict().items()}  # as EasyR1 rounds them
    model.load_state_dict(rounded)
    start = tiny.save(tmp_path / "start", model, tokenizer)
    settings = {"lora_rank": 8, "kl_loss": True, "lr": 5e-3, "tensor_parallel": ranks, "save_every": 3}
    recipe = RECIPES / f"hyrea_grpo{RECIPE_SUFFIX}_plus.yaml"
    grpo.train(tmp_path, start, ranks=ranks, steps=3, recipe=recipe, **settings)
    steps = trainers.read_steps(tmp_path)
    grpo.check_parity(steps)
    weights = {"accuracy": 0.8, "format": 0.1, "latent": 0.1, "brevity": 0.5}
    weighted_sum = sum(weight * steps[1][f"reward/{name}"] for name, weight in weights.items())
    assert steps[1]["reward/overall"] == pytest.approx(weighted_sum)
    assert abs(steps[1]["actor/kl_loss"]) < 1e-6 < abs(steps[3]["actor/kl_loss"])

    folder = grpo.merge(tmp_path, 3)
    merged = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    if trainers.IS_VERL:  # its merger leaves the adapter beside the starting weights
        merged = PeftModel.from_pretrained(merged, folder / "lora_adapter").merge_and_unload()
    assert find_spec(merged.config) == find_spec(model.config)
    before = reference.hidden_states(model, tiny.text_ids(8, 0))
    after = reference.hidden_states(merged, tiny.text_ids(8, 0))
    assert (before - after).abs().max() > 1e-2


def test_the_length_baseline_with_a_users_grader(tmp_path):
    model, tokenizer = tiny.hyrea_model()
    model.lm_head.weight.data[find_spec(model.config).start_id, 0] = -15.0
    start = tiny.save(tmp_path / "start", model, tokenizer)
    (tmp_path / "grader.py").write_text("def check(response, gold):\n    return len(response) % 2 == int(gold) % 2\n")
    grader = "+hyrea.grader=grader.py:check" if trainers.IS_VERL else "hyrea.grader=grader.py:check"
    grpo.train(tmp_path, start, grader, recipe=RECIPES / f"baseline_grpo{RECIPE_SUFFIX}_length.yaml", steps=2)
    for step in trainers.read_steps(tmp_path).values():
        assert step["reward/spans"] == 0
        paid = 0.8 * step["reward/accuracy"] + 0.1 * step["reward/format"] + 0.5 * step["reward/brevity"]
        assert step["reward/overall"] == pytest.approx(paid, abs=1e-5)
        assert step["hyrea/log_prob_gap_max"] < 1e-4
        assert step["actor/grad_norm"] > 0
    shutil.rmtree(tmp_path / trainers.FOLDER)
    assert "None of the first 32 rollouts has a span" in grpo.train(tmp_path, start, steps=2, status=1)


@tiny.needs_verl
def test_a_dead_engine_ends_the_run(checkpoint, tmp_path):
    output = grpo.train(tmp_path, checkpoint, steps=1, validate_first=False, status=1, environment={"ENGINE_DIES": "1"})
    assert "EngineDeadError" in output
    assert not trainers.read_steps(tmp_path)


def test_a_stock_recipe_runs_as_before(plain_checkpoint, tmp_path):
    recipe = trainers.stock_recipe(tmp_path, grpo.PROBLEMS)
    assert "hyrea" not in OmegaConf.load(recipe)
    grpo.train(tmp_path, plain_checkpoint, recipe=recipe, problems="stock.parquet", steps=2)
    steps = trainers.read_steps(tmp_path)
    assert list(steps) == [1, 2]
    assert steps[1]["actor/grad_norm"] > 0
    assert not [name for name in steps[1] if "hyrea" in name or name == "reward/spans"]
    assert not (tmp_path / trainers.FOLDER / "hyrea_run.json").exists()
