"""The shipped recipe through the real LLaMA-Factory."""

import json
import sys

import pytest
import reference
import tiny
import torch
from omegaconf import OmegaConf
from transformers import AutoModelForCausalLM, AutoTokenizer

import hyrea_plugins as hyrea
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.spec import MARKERS, find_spec

tuner = pytest.importorskip("llamafactory.train.tuner")
RECIPE = tiny.RECIPES / "hyrea_sft.yaml"
ROWS = [
    {"instruction": f"Is it {n}?", "output": "We add two and take three.\n" * (n % 4) + f"So \\boxed{{{n + 3}}}."}
    for n in range(8)
]


@pytest.fixture
def settings(plain_checkpoint, tmp_path):
    """Overrides for the shipped recipe. Plain SGD makes each update the gradient itself."""
    write_rows(tmp_path, ROWS)
    return {
        "model_name_or_path": plain_checkpoint,
        "dataset_dir": str(tmp_path),
        "dataset": "rows",
        "output_dir": str(tmp_path / "out"),
        "preprocessing_num_workers": None,
        "per_device_train_batch_size": 8,
        "optim": "sgd",
        "learning_rate": 0.1,
        "max_grad_norm": 0,
        "warmup_steps": 0,
        "logging_steps": 1,
        "hyrea": {"max_replaced_steps": 3, "max_replaced_share": 1.0, "data_growth": 0.0},
    }


def write_rows(folder, rows):
    (folder / "rows.json").write_text(json.dumps(rows))
    columns = {"prompt": "instruction", "response": "output"}
    (folder / "dataset_info.json").write_text(json.dumps({"rows": {"file_name": "rows.json", "columns": columns}}))


def recipe(settings, **changes):
    return OmegaConf.to_container(OmegaConf.merge(OmegaConf.load(RECIPE), settings, changes))


def train(settings, **changes):
    merged = recipe(settings, **changes)
    tuner.run_exp(merged)
    return weights(merged["output_dir"])


def weights(folder):
    return torch.cat([p.detach().flatten() for p in AutoModelForCausalLM.from_pretrained(folder).parameters()])


def prompt_ids(tokenizer, question):
    chat = [{"role": "user", "content": question}]
    return tokenizer.encode(tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False))


def train_by_hand(settings, stages, **controls):
    """Uses the saved chat template. All steps but the last are replaced, or none."""
    model = AutoModelForCausalLM.from_pretrained(settings["model_name_or_path"])
    hyrea.add_markers(model, AutoTokenizer.from_pretrained(settings["model_name_or_path"]))
    tokenizer = AutoTokenizer.from_pretrained(settings["output_dir"])
    prompts = [prompt_ids(tokenizer, row["instruction"]) for row in ROWS]
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for stage in range(stages):
        texts = [row["output"].replace("We add two and take three.\n", "".join(MARKERS), stage) for row in ROWS]
        rows = [p + tokenizer.encode(text + "<|im_end|>\n") for p, text in zip(prompts, texts, strict=True)]
        optimizer.zero_grad()
        reference.loss(model, rows, list(map(len, prompts)), **controls).backward()
        optimizer.step()
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()])


@pytest.mark.parametrize("split", [(8, 1), (2, 4)])
def test_training_equals_the_reference_however_the_batch_is_split(settings, tmp_path, monkeypatch, split):
    one_step_each = [{**row, "output": row["output"].replace("three.\nWe", "three, we")} for row in ROWS]
    one_step_each = [row for row in one_step_each if "three, we" not in row["output"]] * 2
    monkeypatch.setattr(sys.modules[__name__], "ROWS", one_step_each)
    write_rows(tmp_path, one_step_each)
    sizes = {"per_device_train_batch_size": split[0], "gradient_accumulation_steps": split[1]}
    actual = train(settings, hyrea={"max_replaced_steps": 1}, **sizes)
    assert (actual - train_by_hand(settings, stages=2)).abs().max() < 1e-6
    assert (actual - train_by_hand(settings, stages=2, detach=True)).abs().max() > 1e-4


def test_with_no_steps_replaced_it_is_stock_sft(settings, checkpoint, tmp_path):
    settings["model_name_or_path"] = checkpoint  # which has the markers' rows already
    ours = train(settings, hyrea={"max_replaced_steps": 0})
    stock = recipe(settings, stage="sft", output_dir=str(tmp_path / "stock"))
    del stock["hyrea"]
    tuner.run_exp(stock)
    assert (ours - weights(tmp_path / "stock")).abs().max() < 1e-6
    assert (ours - weights(checkpoint)).abs().max() > 1e-3


def test_a_resumed_run_ends_with_the_same_weights(settings, tmp_path):
    settings.update(per_device_train_batch_size=2, save_steps=5, save_total_limit=None, optim="adamw_torch")
    whole = train(settings, learning_rate=1e-3)
    resumed = {"resume_from_checkpoint": str(tmp_path / "out" / "checkpoint-5"), "output_dir": str(tmp_path / "again")}
    assert torch.equal(train(settings, learning_rate=1e-3, **resumed), whole)


def command(settings):
    flat = {**settings, **{f"hyrea.{name}": value for name, value in settings["hyrea"].items()}}
    overrides = [f"{name}={'null' if value is None else value}" for name, value in flat.items() if name != "hyrea"]
    return [sys.executable, "-m", "llamafactory.cli", "train", RECIPE, *overrides]


def test_the_command_writes_a_checkpoint_that_asks_as_it_was_trained(settings, tmp_path):
    bad = [
        {"instruction": "Long?", "output": "one " * 3000},
        {"instruction": "Marked?", "output": "A <latent> here."},
        {"instruction": "Empty?", "output": " "},
    ]
    write_rows(tmp_path, [ROWS[0], *bad, *ROWS[1:]])
    output = tiny.run(command({**settings, "eval_dataset": "rows", "do_eval": True}), tmp_path)
    assert "Left out 3 of 11 rows" in output
    assert all(row["instruction"] in output for row in bad)
    state = json.loads((tmp_path / "out" / "trainer_state.json").read_text())
    assert [entry["stage"] for entry in state["log_history"] if "loss" in entry] == [0, 1, 2, 3]
    assert json.loads((tmp_path / "out" / "eval_results.json").read_text())["eval_loss"] > 0

    model, tokenizer = (kind.from_pretrained(tmp_path / "out") for kind in (AutoModelForCausalLM, AutoTokenizer))
    assert tokenizer.encode("".join(MARKERS)) == find_spec(model.config).span
    assert model.generation_config.repetition_penalty in (None, 1.0)
    asked = tokenizer.decode(prompt_ids(tokenizer, "Is it 0?"))
    assert r"put your final answer in \boxed{}." in asked
    assert asked in output  # LLaMA-Factory prints its first training row


@pytest.mark.parametrize("deepspeed", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["zero2", "ddp"])
def test_two_ranks_give_one_processes_weights(settings, tmp_path, deepspeed):
    if deepspeed:
        pytest.importorskip("deepspeed")
    alone = train(settings, output_dir=str(tmp_path / "alone"))
    settings.update(
        per_device_train_batch_size=1, gradient_accumulation_steps=4, **({} if deepspeed else {"deepspeed": None})
    )
    launch = tmp_path / "launch.sh"  # not torchrun, whose rendezvous listens on every address
    launch.write_text('RANK=1 LOCAL_RANK=1 "$@" & RANK=0 LOCAL_RANK=0 "$@" && wait $!')
    ranks = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29511"}
    output = tiny.run(["sh", launch, *command(settings)], tmp_path, OMP_NUM_THREADS="1", **ranks)
    assert "4 updates at a global batch of 8" in output
    assert bool(list(tmp_path.glob("out/checkpoint-*/zero_to_fp32.py"))) == deepspeed
    assert (weights(tmp_path / "out") - alone).abs().max() < 1e-5


def test_the_answer_and_think_tags_stay_visible(plain_checkpoint):
    from llamafactory.data import get_template_and_fix_tokenizer
    from llamafactory.hparams import DataArguments

    from llamafactory_ext.processor import StepProcessor

    tokenizer, arguments = AutoTokenizer.from_pretrained(plain_checkpoint), DataArguments(template="qwen")
    processor = StepProcessor(get_template_and_fix_tokenizer(tokenizer, arguments), tokenizer, None, arguments)
    solutions = ["<think>\nOne. Two\n</think>\nSo \\boxed{3}. Done", "A proof. It ends.", "Take <<1+1=2>>2.\n#### 2"]
    turns = [{"role": role, "content": "An earlier turn."} for role in ("user", "assistant", "user")]
    rows = processor.preprocess_dataset(
        {
            "_prompt": [turns] * 3,
            "_response": [[{"role": "assistant", "content": solution}] for solution in solutions],
            **{name: [None] * 3 for name in ("_system", "_tools", "_images", "_videos", "_audios")},
        }
    )
    found = zip(rows["input_ids"], rows["steps"], strict=True)
    assert [[tokenizer.decode(ids[start:end]) for start, end in steps] for ids, steps in found] == [
        ["One.", " Two\n", " Done"],
        ["A proof."],
        ["Take 2.\n"],
    ]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hyrea": {"max_replace_steps": 2}}, "Did you mean max_replaced_steps"),
        ({"packing": True}, "packing"),
        ({"use_dft_loss": True}, "use_dft_loss"),
        ({"finetuning_type": "lora"}, "finetuning_type: full"),
        ({"deepspeed": {"zero_optimization": {"stage": 3}}}, "ZeRO-3"),
        ({"stage": "sft"}, "Set that stage"),
    ],
)
def test_what_cannot_work_stops_before_the_model_loads(settings, changes, cause):
    with pytest.raises(HyReaError, match=cause):
        train(settings, model_name_or_path="no such model", **changes)
