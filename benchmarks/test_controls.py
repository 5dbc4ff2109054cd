"""The controls, on which the claims about latents rest: alone, and through the real LLaMA-Factory."""

import sys

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks import controls
from hyrea_plugins.cold_start import dataset
from hyrea_plugins.cold_start.losses import cold_start_loss
from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.cold_start.targets import IGNORE_INDEX, collate, make_example
from hyrea_plugins.method.spec import MARKERS, require_spec
from tests.support import reference, tiny

IDS = tiny.text_ids(30, seed=0)
PROMPT_LENGTH = 4
LABELS = [IGNORE_INDEX] * PROMPT_LENGTH + IDS[PROMPT_LENGTH:]
STEPS = [(6, 12), (20, 27)]


@pytest.fixture
def model(checkpoint):
    return AutoModelForCausalLM.from_pretrained(checkpoint)


@pytest.fixture
def sft():
    """Importing it skips the test where LLaMA-Factory is not installed."""
    from tests.support import sft

    return sft


def test_the_plain_token_gets_no_feedback(model):
    spec = require_spec(model.config)
    examples = [make_example(IDS, LABELS, steps, spec, ColdStartOptions()) for steps in (STEPS, STEPS[:1])]
    rows = [example.input_ids for example in examples]  # of two lengths, so that one is padded
    prompt_lengths = [PROMPT_LENGTH] * len(rows)
    loss = cold_start_loss(model, collate(examples), controls.NoFeedback()).value.item()
    assert loss == pytest.approx(reference.loss(model, rows, prompt_lengths, feedback=False).item(), rel=1e-5)
    assert loss != pytest.approx(reference.loss(model, rows, prompt_lengths, feedback=True).item(), rel=1e-3)


def test_deleted_steps_leave_nothing_behind(model):
    with controls.delete_steps():
        example = dataset.make_example(IDS, LABELS, STEPS, require_spec(model.config), ColdStartOptions())
    assert example.input_ids == IDS[:6] + IDS[12:20] + IDS[27:]
    assert example.target_ids == example.input_ids[PROMPT_LENGTH:]


@pytest.mark.parametrize(("control", "in_place_of_step"), [("deleted", ""), ("plain", "".join(MARKERS))])
def test_the_command_trains_with_the_control(sft, settings, tmp_path, monkeypatch, control, in_place_of_step):
    rows = [row for row in sft.ROWS if row["output"].count(sft.STEP) == 1] * 4  # one whole batch
    sft.write_rows(tmp_path, rows)
    settings["hyrea"]["max_replaced_steps"] = 1
    settings["learning_rate"] = 0.0  # so that the saved weights are those that gave the logged loss
    monkeypatch.setattr(sys, "argv", ["controls.py", control, str(sft.RECIPE), *sft.overrides(settings)])
    controls.main()

    output = tmp_path / "out"
    (loss,) = [log["loss"] for log in sft.logs(output) if log.get("stage") == 1]
    model = AutoModelForCausalLM.from_pretrained(output)
    tokenizer = AutoTokenizer.from_pretrained(output)

    def reference_loss(replacement, feedback):
        prompts = [sft.prompt_ids(tokenizer, row["instruction"]) for row in rows]
        solutions = [row["output"].replace(sft.STEP, replacement) + "<|im_end|>\n" for row in rows]
        sequences = [prompt + tokenizer.encode(text) for prompt, text in zip(prompts, solutions, strict=True)]
        return reference.loss(model, sequences, [len(prompt) for prompt in prompts], feedback=feedback).item()

    assert loss == pytest.approx(reference_loss(in_place_of_step, feedback=False), rel=1e-4)
    assert loss != pytest.approx(reference_loss("".join(MARKERS), feedback=True), rel=1e-3)


@pytest.mark.parametrize("arguments", [[], ["plain"], ["zeros", "recipe.yaml"]], ids=str)
def test_bad_arguments_get_the_usage(monkeypatch, arguments):
    monkeypatch.setattr(sys, "argv", ["controls.py", *arguments])
    with pytest.raises(SystemExit, match=r"deleted\|plain RECIPE"):
        controls.main()
