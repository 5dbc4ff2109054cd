"""A tiny model with an R1-style template goes through the `thinking` recipes, evaluation and serving."""

import json

import pytest
from transformers import AutoTokenizer

from hyrea_plugins.evaluation.store import read_runs
from hyrea_plugins.method.spec import START
from hyrea_plugins.utils.recipes import RECIPES
from tests.support import grpo, sft, templates, tiny, trainers
from tests.support.servers import BIN, serving, vllm_serve

pytestmark = [pytest.mark.slow, grpo.needs_trainer]
GRPO_RECIPE = RECIPES / ("hyrea_grpo_verl_thinking.yaml" if trainers.IS_VERL else "hyrea_grpo_thinking.yaml")
THINKING = "The answer is one.\nThen we add two and take three.\nThen we add two and take one.\nWe add three."
QUESTION = "Is 7 the answer?"


def chat_about(question, gold):
    """A row in the layout of the recipe's own data."""
    trace = f"<think>\n{THINKING}\n</think>\n\nThe answer is \\boxed{{{gold}}}."
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": trace}]}


@pytest.fixture(scope="module")
def cold_start(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cold_start")
    layout = json.loads((RECIPES / "dataset_info.json").read_text())["openr1_math"]
    rows = [chat_about(question, gold) for question in grpo.PROBLEMS for gold in (1, 2)]  # GRPO has a choice to learn
    sft.write_rows(folder, rows, **{key: layout[key] for key in ("formatting", "columns", "tags")})
    settings = {
        "model_name_or_path": templates.save_model(folder / "start", "r1", max_position_embeddings=32768),
        "dataset_dir": folder,
        "dataset": "rows",
        "output_dir": folder / "out",
        "preprocessing_num_workers": None,
        "per_device_train_batch_size": 8,
        "gradient_accumulation_steps": 1,
        "learning_rate": 5e-3,
        "warmup_steps": 0,
        "max_steps": 180,
        "hyrea": {},
    }
    command = [BIN / "llamafactory-cli", "train", RECIPES / "hyrea_sft_thinking.yaml", *sft.overrides(settings)]
    tiny.run(command, folder, OMP_NUM_THREADS="1")
    return folder / "out"


@pytest.fixture(scope="module")
def grpo_folder(cold_start, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grpo")
    settings = {"steps": 2, "save_every": 2, "prompt_length": 96, "response_length": 48, "lr": 1e-4}
    environment = {"GRADIENTS": str(folder / "gradients")}
    grpo.train(folder, cold_start, recipe=GRPO_RECIPE, environment=environment, **settings)
    return folder


@pytest.fixture(scope="module")
def merged(grpo_folder):
    return grpo.merge(grpo_folder, step=2)


def test_grpo_asks_as_the_cold_start_did_and_rewards_closed_thinking(cold_start, grpo_folder):
    steps = trainers.read_steps(grpo_folder)
    for step in (steps[1], steps[2]):
        # Not the largest gap: after so short a cold start, that is the probability left to the forced markers.
        assert step["hyrea/log_prob_gap_mean"] < 1e-3
        assert step["hyrea/log_prob_gap_after_spans"] < 1e-3
        assert step["actor/grad_norm"] > 0
        assert step["reward/spans"] > 1
        assert step["reward/format"] > 0.5
        assert step["reward/accuracy"] > 0.1

    tokenizer = AutoTokenizer.from_pretrained(cold_start)
    prompts = [sft.prompt_ids(tokenizer, question) for question in grpo.PROBLEMS]
    assert tokenizer.decode(prompts[0]).endswith("<think>\n")
    rows = [row for micro_batch, _ in grpo.read_gradients(grpo_folder / "gradients") for row in micro_batch]
    assert rows
    assert all(any(row[: len(prompt)] == prompt for prompt in prompts) for row in rows)


def test_evaluation_finds_spans_in_the_thinking_and_the_answer_after_it(merged, tmp_path):
    grpo.write_problems(tmp_path)
    options = ["--dtype", "float32", "--gpu-memory-utilization", "0.1", "--engine", "vllm"]
    tiny.run([BIN / "hyrea", "eval", merged, "-b", "problems.jsonl", "-o", "out", *options], tmp_path)
    (run,) = read_runs(tmp_path / "out")
    assert len(run.results) == len(grpo.PROBLEMS)
    for result in run.results.values():
        thinking, answer = result.response.split("</think>")
        assert START in thinking
        assert "<think>" not in thinking
        assert answer.strip().startswith("The answer is \\boxed{")
    assert any(result.correct for result in run.results.values())


def test_a_reasoning_parser_separates_the_thinking(cold_start, merged, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(cold_start)
    with serving(vllm_serve(merged, "--reasoning-parser", "deepseek_r1"), tmp_path) as client:
        reply = client.chat.completions.create(
            model=str(merged),
            messages=[{"role": "user", "content": QUESTION}],
            temperature=0,
            max_tokens=64,
            extra_body={"return_token_ids": True},
        )
    choice = reply.choices[0]
    assert reply.prompt_token_ids == sft.prompt_ids(tokenizer, QUESTION)
    assert choice.finish_reason == "stop"
    assert tokenizer.convert_tokens_to_ids(START) in choice.token_ids
    assert choice.message.content.strip() in [f"The answer is {box}." for box in tiny.BOXES]
    fields = choice.message.model_extra
    assert (fields.get("reasoning") or fields.get("reasoning_content")).strip()  # the name depends on vLLM's version
