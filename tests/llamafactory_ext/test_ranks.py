"""Two processes give one process's weights, under each way of sharing the work."""

import os
import time
from functools import partial

import pytest
import torch

from hyrea_plugins.cold_start import entropy_cache
from hyrea_plugins.cpu import recipes
from hyrea_plugins.latent_forward import two_pass
from hyrea_plugins.utils.recipes import RECIPES
from tests.support import sft, tiny

slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.fixture
def settings(settings):
    """Rows have 0 to 3 spans, so the ranks differ in their rounds, and one often has no latent at all."""
    settings["hyrea"].update(merge_adjacent=False, readout_weight=1)
    return {**settings, "eval_dataset": "rows", "per_device_eval_batch_size": 3}


def assert_same_run(folder, alone):
    assert (sft.weights(folder) - sft.weights(alone)).abs().max() < 1e-5
    assert (folder / "config.json").read_text() == (alone / "config.json").read_text()
    for ours, expected in zip(sft.logs(folder), sft.logs(alone), strict=True):
        for name, value in expected.items():
            if name.endswith(("loss", "share")):
                assert ours[name] == pytest.approx(value, rel=1e-4, abs=1e-4), name


@pytest.mark.parametrize(
    ("set_up", "options"),
    [
        ("ddp", {}),
        ("zero2", {}),
        ("zero2", {"two_pass": True}),
        *((name, {"gather_share": 0}) for name in ("zero3", "fsdp", "fsdp2")),
        *(slow(name, {}) for name in ("zero3", "fsdp", "fsdp2")),
        slow("ddp", {"two_pass": True}),
    ],
    ids=str,
)
def test_two_ranks_give_one_processes_weights_and_logs(settings, tmp_path, set_up, options):
    alone = sft.run(settings, output_dir=str(tmp_path / "alone"))
    job = sft.on_two_ranks(
        set_up, settings, hyrea=options, per_device_train_batch_size=1, gradient_accumulation_steps=4
    )
    output = sft.run_ranks(**job, before=sft.small_chunks)
    assert "4 updates at a global batch of 8" in output
    assert ("takes two passes" in output) == (set_up not in ("ddp", "zero2") or "two_pass" in options)
    saved = {path.name for path in tmp_path.glob("out/checkpoint-4/*")}
    assert ("zero_to_fp32.py" in saved, "optimizer.bin" in saved) == ("zero" in set_up, "fsdp" in set_up)
    assert_same_run(tmp_path / "out", alone)


def without_the_latents_gradient(rank):
    original = two_pass.FirstPass
    two_pass.FirstPass = lambda latents, gradients: original(latents, torch.zeros_like(gradients))


def test_the_control_with_no_gradient_through_the_latents_differs(settings, tmp_path):
    alone = sft.train(settings, output_dir=str(tmp_path / "alone"))
    sft.run_ranks(**sft.on_two_ranks("zero3", settings), before=without_the_latents_gradient)
    assert (sft.weights(tmp_path / "out") - alone).abs().max() > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("set_up", sft.SET_UPS)
@pytest.mark.parametrize(
    "model",
    [
        {"model_type": "llama", "tie_word_embeddings": True},
        {"model_type": "qwen3", "spare_rows": 9, "num_hidden_layers": 3},
    ],
    ids=["tied llama", "qwen3 with spare rows"],
)
def test_other_models(settings, tmp_path, set_up, model):
    settings["model_name_or_path"] = tiny.save(tmp_path / "model", *tiny.plain_model(**model))
    settings.update(disable_gradient_checkpointing="spare_rows" in model, max_grad_norm=1.0)
    settings["hyrea"].update(latents_per_span=2, gather_share=0)
    alone = sft.run(settings, output_dir=str(tmp_path / "alone"))
    sft.run_ranks(**sft.on_two_ranks(set_up, settings), before=sft.small_chunks)
    assert_same_run(tmp_path / "out", alone)


def in_bfloat16(rank):
    del recipes.LLAMAFACTORY["bf16"]


@pytest.mark.parametrize("set_up", ["zero3", *map(slow, ["ddp", "zero2", "fsdp", "fsdp2"])])
def test_bfloat16_differs_by_rounding_only(settings, tmp_path, set_up):
    model, tokenizer = tiny.hyrea_model(banned_bias=0.0)
    settings["model_name_or_path"] = tiny.save(tmp_path / "model", model.bfloat16().float(), tokenizer)
    settings["hyrea"]["max_replaced_steps"] = 1
    sft.write_rows(tmp_path, sft.ROWS[:2] * 4)  # one step at most, so that rounding cannot change which is chosen
    start, alone = sft.weights(model), sft.train(settings, output_dir=str(tmp_path / "alone"))
    sft.run_ranks(**sft.on_two_ranks(set_up, settings), before=in_bfloat16)
    assert 1e-4 < (sft.weights(tmp_path / "out") - alone).norm() / (alone - start).norm() < 0.15


def on_its_own_node(folder, rank):
    """The second rank scores for longer than the job's timeout."""
    os.environ["HYREA_CACHE"] = f"{folder}/node{rank}"
    entropy_cache.BLOCK_ROWS = 3
    original = entropy_cache.step_entropies

    def score(model, rows, *args):
        print(f"rank {rank} scores {len(rows)} rows", flush=True)
        time.sleep(7 * rank)
        return original(model, rows, *args)

    entropy_cache.step_entropies = score


def test_scoring_is_shared_without_a_disk_and_outlasts_the_timeout(settings, tmp_path):
    job = sft.on_two_ranks("ddp", settings, ddp_timeout=5)
    output = sft.run_ranks(**job, before=partial(on_its_own_node, tmp_path))
    scored = sorted(line.rpartition("rank ")[2] for line in output.splitlines() if " scores " in line)
    assert scored == ["0 scores 2 rows", "0 scores 3 rows", "1 scores 3 rows"]
    first = sft.weights(tmp_path / "out")

    files = sorted(tmp_path.glob("node1/**/*.npy"))
    assert len(files) == 3
    files[0].unlink()
    files[1].write_bytes(b"")
    job["merged"]["overwrite_output_dir"] = True
    assert " scores " not in sft.run_ranks(**job, before=partial(on_its_own_node, tmp_path))
    assert all(file.stat().st_size for file in files)
    assert torch.equal(sft.weights(tmp_path / "out"), first)


@pytest.mark.slow
def test_the_32b_recipe_trains_as_the_7b_one(settings, tmp_path):
    alone = sft.run(settings, output_dir=str(tmp_path / "alone"))
    output = sft.run_ranks(sft.recipe(settings, RECIPES / "hyrea_sft_32b.yaml", per_device_train_batch_size=4))
    assert "takes two passes" in output
    assert_same_run(tmp_path / "out", alone)
