"""The shipped recipe through the real LLaMA-Factory, in one process."""

import json
import shutil
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hyrea_plugins as hyrea
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import MARKERS, find_spec
from tests.support import reference, sft, tiny
from tests.support.sft import ROWS, prompt_ids, train, weights

ONE_STEP_AT_MOST = [row for row in ROWS if row["output"].count(sft.STEP) < 2] * 2


def load(folder):
    return AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)


def rows_by_hand(tokenizer, stage, latents=1):
    span = MARKERS[0] + MARKERS[1] * latents + MARKERS[2]
    prompts = [prompt_ids(tokenizer, row["instruction"]) for row in ONE_STEP_AT_MOST]
    texts = [row["output"].replace(sft.STEP, span, stage) + "<|im_end|>\n" for row in ONE_STEP_AT_MOST]
    return [p + tokenizer.encode(text) for p, text in zip(prompts, texts, strict=True)], list(map(len, prompts))


def train_by_hand(settings, **controls):
    """Two stages, with the saved chat template."""
    model = AutoModelForCausalLM.from_pretrained(settings["model_name_or_path"])
    hyrea.add_markers(model, AutoTokenizer.from_pretrained(settings["model_name_or_path"]))
    tokenizer = AutoTokenizer.from_pretrained(settings["output_dir"])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for stage in range(2):
        optimizer.zero_grad()
        rows, prompt_lengths = rows_by_hand(tokenizer, stage, settings["hyrea"]["latents_per_span"])
        reference.loss(model, rows, prompt_lengths, **controls).backward()
        optimizer.step()
    return weights(model)


@pytest.mark.parametrize(
    ("batch", "options"), [(8, {}), (2, {"latents_per_span": 3}), (1, {}), (4, {"two_pass": True})], ids=str
)
def test_training_equals_the_reference_however_the_batch_is_split(settings, tmp_path, batch, options):
    sft.write_rows(tmp_path, ONE_STEP_AT_MOST)
    settings["hyrea"].update({"max_replaced_steps": 1, "latents_per_span": 1, **options})
    sizes = {"per_device_train_batch_size": batch, "gradient_accumulation_steps": 8 // batch}
    actual = train(settings, **sizes, gradient_checkpointing=batch == 1)  # which is reentrant in transformers 4
    assert (actual - train_by_hand(settings)).abs().max() < 1e-6
    assert (actual - train_by_hand(settings, detach=True)).abs().max() > 1e-4


def test_the_logs_give_the_loss_by_kind_and_the_share_replaced(settings, tmp_path):
    sft.write_rows(tmp_path, ONE_STEP_AT_MOST)
    changes = {"learning_rate": 0.0, "eval_dataset": "rows", "per_device_eval_batch_size": 3, "logging_steps": 100}
    out = sft.run(settings, hyrea={"max_replaced_steps": 1}, **changes)
    first, first_eval, last, last_eval, _ = sft.logs(out)
    model, tokenizer = load(out)
    rows = rows_by_hand(tokenizer, stage=1)
    whole, text, switch = (reference.loss(model, *rows, switch_weight=weight).item() for weight in (4, 0, 1e9))
    tokens = [len(tokenizer.encode(row["output"])) for row in ONE_STEP_AT_MOST]
    share = 4 * len(tokenizer.encode(sft.STEP)) / sum(tokens)
    expected = {"loss": whole, "text_loss": text, "switch_loss": switch, "replaced_share": share}
    for name, value in expected.items():
        assert [last[name], first_eval[f"eval_{name}"], last_eval[f"eval_{name}"]] == pytest.approx([value] * 3, 1e-4)
    assert (first["stage"], first["replaced_share"], last["stage"]) == (0, 0, 1)
    assert "switch_loss" not in first


@pytest.mark.parametrize("takes", [True, False])
def test_the_end_of_the_run_says_whether_the_model_switches(settings, tmp_path, takes):
    sft.write_rows(tmp_path, [row for row in ROWS if row["output"].count(sft.STEP) == 1])
    changes = {"optim": "adamw_torch", "learning_rate": 0.01, "max_steps": 40} if takes else {"learning_rate": 0.0}
    output = sft.run_ranks(sft.recipe(settings, hyrea={"max_replaced_steps": 1}, **changes), ranks=1)
    model, tokenizer = load(tmp_path / "out")
    response = model.generate(torch.tensor([prompt_ids(tokenizer, "Is it 1?")]), max_new_tokens=8)
    assert (find_spec(model.config).start_id in response) == takes
    assert ("has not learned to open spans" not in output) == takes
    assert json.loads((tmp_path / "out" / "train_results.json").read_text())["switch_rate_greedy"] == takes


def test_continuing_from_a_checkpoint_keeps_its_marker_rows(settings, checkpoint):
    assert torch.equal(train(settings, model_name_or_path=checkpoint, learning_rate=0.0), weights(checkpoint))


def test_with_no_steps_replaced_it_is_stock_sft(settings, checkpoint, tmp_path):
    settings["model_name_or_path"] = checkpoint  # which has the markers' rows already
    ours = train(settings, hyrea={"max_replaced_steps": 0})
    stock = sft.recipe(settings, stage="sft", output_dir=str(tmp_path / "stock"))
    del stock["hyrea"]
    sft.tuner.run_exp(stock)
    assert (ours - weights(tmp_path / "stock")).abs().max() < 1e-6
    assert (ours - weights(checkpoint)).abs().max() > 1e-3


def test_the_command_writes_a_checkpoint_that_asks_as_it_was_trained(settings, tmp_path):
    bad = [
        {"instruction": "Long?", "output": "one " * 3000},
        {"instruction": "Marked?", "output": "A <latent> here."},
        {"instruction": "Empty?", "output": " "},
    ]
    sft.write_rows(tmp_path, [ROWS[0], *bad, *ROWS[1:]])
    overrides = sft.overrides({**settings, "eval_dataset": "rows", "do_eval": True})
    output = tiny.run([sys.executable, "-m", "llamafactory.cli", "train", sft.RECIPE, *overrides], tmp_path)
    assert "Left out 3 of 11 rows" in output
    assert all(row["instruction"] in output for row in bad)
    state = json.loads((tmp_path / "out" / "trainer_state.json").read_text())
    assert [entry["stage"] for entry in state["log_history"] if "loss" in entry] == [0, 1, 2, 3]
    assert json.loads((tmp_path / "out" / "eval_results.json").read_text())["eval_loss"] > 0

    model, tokenizer = load(tmp_path / "out")
    assert tokenizer.encode("".join(MARKERS)) == find_spec(model.config).span
    assert "needs hyrea-plugins" in (tmp_path / "out" / "README.md").read_text()
    assert model.generation_config.repetition_penalty in (None, 1.0)
    asked = tokenizer.decode(prompt_ids(tokenizer, "Is it 0?"))
    assert r"put your final answer in \boxed{}." in asked
    assert asked in output  # LLaMA-Factory prints its first training row


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hyrea": {"max_replace_steps": 2}}, "Did you mean max_replaced_steps"),
        ({"packing": True}, "packing"),
        ({"use_dft_loss": True}, "use_dft_loss"),
        ({"accelerator_config": {"dispatch_batches": True}}, "dispatch_batches"),
        ({"accelerator_config": '{"split_batches": true}'}, "split_batches"),
        ({"deepspeed": "missing.json"}, "Cannot read `deepspeed: missing.json`"),
        ({"deepspeed": {"zero_optimization": {"zero_quantized_weights": True}}}, "zero_quantized_weights"),
        ({"finetuning_type": "freeze"}, "full or lora"),
        ({**sft.ZERO3, "hyrea": {"two_pass": False}}, "need two passes"),
        ({**sft.ZERO3, "fp16": True}, "Use bf16"),
        ({"hyrea": {"two_pass": True}, "finetuning_type": "lora", "lora_dropout": 0.1}, "lora_dropout"),
        ({"finetuning_type": "lora", "lora_target": "q_proj,lm_head"}, "lora_target"),
        ({**sft.FSDP, "finetuning_type": "lora"}, "FSDP 2 or ZeRO-3"),
        ({"hyrea": {"splitter": "no_such_module:split"}}, "Cannot load hyrea.splitter"),
        ({"max_steps": 2}, "cannot cover 4 stages"),
        ({"stage": "sft"}, "Set that stage"),
    ],
)
def test_what_cannot_work_stops_before_the_model_loads(settings, tmp_path, changes, cause):
    shutil.copytree(settings["model_name_or_path"], tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    with pytest.raises(HyReaError, match=cause):
        train(settings, model_name_or_path=str(tmp_path / "model"), **changes)


def test_a_model_that_rounds_cannot_reproduce_is_refused_by_name_before_it_loads(settings, tmp_path):
    model, tokenizer = tiny.plain_model("mistral")
    tiny.save(tmp_path / "model", model.config, tokenizer)
    with pytest.raises(HyReaError, match="not mistral"):
        train(settings, model_name_or_path=str(tmp_path / "model"))
