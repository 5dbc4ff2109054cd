"""The cold starts of the paper's baselines and ablations, from their shipped recipes."""

import pytest
import torch
from omegaconf import OmegaConf
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from hyrea_plugins.cold_start.dataset import CurriculumDataset
from hyrea_plugins.method.spec import END, LATENT, START, find_spec
from hyrea_plugins.utils.recipes import RECIPES
from llamafactory_ext import starting_model
from tests.support import reference, sft
from tests.support.evaluating import evaluate

STEPS = [f"We add two and take {number}.\n" for number in range(6)]
ANSWER = "So \\boxed{1}.<|im_end|>\n"


@pytest.fixture
def train(settings, tmp_path, monkeypatch):
    """Returns the output folder, and the response of each row that was trained on, by its stage."""
    rows = [{"instruction": f"Is it {n}?", "output": "".join(STEPS[:n]) + "So \\boxed{1}."} for n in (0, 1, 6, 6)]
    sft.write_rows(tmp_path, rows)
    seen = {}
    original = CurriculumDataset._make_item

    def make_item(dataset, stage, row):
        item = original(dataset, stage, row)
        seen.setdefault(stage, set()).add(tuple(item.example.input_ids))
        return item

    monkeypatch.setattr(CurriculumDataset, "_make_item", make_item)

    def train(recipe, output="out", seed=0, **options):
        seen.clear()
        changed = {
            **settings,
            "output_dir": str(tmp_path / output),
            "seed": seed,
            "hyrea": {"data_growth": 1, **options},
        }
        folder = sft.run(changed, base=RECIPES / f"{recipe}.yaml")
        decode = AutoTokenizer.from_pretrained(folder).decode
        return folder, {stage: {decode(ids).partition("assistant\n")[2] for ids in seen[stage]} for stage in seen}

    return train


def span(latents):
    return START + LATENT * latents + END


def test_sft_replaces_nothing(train):
    _, seen = train("baseline_sft")
    assert seen == {0: {"".join(STEPS[:n]) + ANSWER for n in (0, 1, 6)}}


def test_coconuts_one_span_grows_by_stage(train, monkeypatch, tmp_path):
    monkeypatch.delattr(starting_model.StartingModel, "score")
    folder, seen = train("baseline_coconut", latents_per_span=2, max_replaced_steps=3, readout_weight=1)
    assert not any(START in response for response in seen[0])
    for stage in (1, 2, 3):
        assert seen[stage] == {span(2 * stage) + ANSWER, span(2 * stage) + "".join(STEPS[stage:]) + ANSWER}
    saved = [folder / "stage-1", folder / "stage-2", folder]
    assert [find_spec(AutoConfig.from_pretrained(path)).latents_per_span for path in saved] == [2, 4, 6]
    assert len(evaluate(tmp_path / "out", *saved, "--limit", 1)) == 3


def test_random_replacement_follows_the_seed_and_not_the_entropy(train, monkeypatch):
    _, by_entropy = train("hyrea_sft", "entropy", max_replaced_steps=2)
    monkeypatch.delattr(starting_model.StartingModel, "score")
    runs = [train("baseline_random", f"{run}", seed, max_replaced_steps=2)[1] for run, seed in enumerate([0, 0, 1])]
    assert runs[0] == runs[1] != runs[2]
    assert runs[0][2] != by_entropy[2]
    assert {sum(step in response for step in STEPS) for response in runs[0][2] if START in response} == {4}


@pytest.mark.parametrize("latents", range(1, 9))
def test_each_span_length_trains_and_decodes(train, latents, tmp_path):
    sft.write_rows(tmp_path, [{"instruction": "Why?", "output": "We add two, " * 4 + "so.\n" + "".join(STEPS) + "1"}])
    folder, seen = train("hyrea_sft", latents_per_span=latents, max_replaced_steps=1)
    assert all(span(latents) in response for response in seen[1])
    model = AutoModelForCausalLM.from_pretrained(folder)
    spec = find_spec(model.config)
    prompt = [5, spec.start_id]
    output = model.generate(
        torch.tensor([prompt]), max_new_tokens=latents + 4, output_logits=True, return_dict_in_generate=True
    )
    response = output.sequences[0, len(prompt) :].tolist()
    assert response[: latents + 1] == [spec.latent_id] * latents + [spec.end_id]
    assert response == reference.greedy(model, prompt, latents + 4)

    def distance_after_the_span(feedback):
        hidden = reference.hidden_states(model, [5, *spec.span], feedback=feedback)
        return (output.logits[latents + 1][0] - model.lm_head(hidden[-1])).abs().max()

    assert distance_after_the_span(feedback=True) < 1e-3
    assert distance_after_the_span(feedback=False) > 1e-2


def test_plus_adds_the_readout_loss(train):
    folder, _ = train("hyrea_sft_plus", max_replaced_steps=1)
    assert any(log.get("readout_loss", 0) > 0 for log in sft.logs(folder))


@pytest.mark.parametrize(
    ("name", "paper"),
    [
        *[(name, "hyrea_sft") for name in ("baseline_sft", "baseline_coconut", "baseline_random", "hyrea_sft_plus")],
        *[(name, "hyrea_grpo") for name in ("baseline_grpo", "baseline_grpo_length", "hyrea_grpo_plus")],
    ],
)
def test_a_variant_keeps_the_papers_other_settings(name, paper):
    """Neither LLaMA-Factory's recipes nor EasyR1's can include one another."""
    may_differ = [
        "hyrea",
        "output_dir",
        "worker.actor.model.model_path",
        "trainer.experiment_name",
        "trainer.save_checkpoint_path",
    ]
    recipes = [OmegaConf.load(RECIPES / f"{stem}.yaml") for stem in (name, paper)]
    for recipe in recipes:
        for key in may_differ:
            OmegaConf.update(recipe, key, None, merge=False)
    assert recipes[0] == recipes[1]
