"""A recipe keeps its reward function and prompt format. The trainers' own reward managers run in this process."""

import asyncio
import json
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoTokenizer

from easyr1_ext.job import find_job
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import MARKERS
from tests.support import grpo, tiny, trainers

pytestmark = grpo.needs_trainer
TWO_SWITCHES = f"{''.join(MARKERS)}a{''.join(MARKERS)}"  # they earn 0.05
FUNCTION = "reward.custom_reward_function.path=own.py" if trainers.IS_VERL else "worker.reward.reward_function=own.py"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").touch()


@pytest.fixture(scope="module")
def thinking_model(tmp_path_factory):
    return grpo.save_thinking_model(tmp_path_factory.mktemp("thinking"))


def start(model, *overrides):
    return grpo.check_recipe(trainers.SHIPPED_RECIPE, *overrides, model=model, response_length=32)


def test_options_for_hyreas_reward_are_refused_with_a_recipes_own(checkpoint):
    with pytest.raises(HyReaError, match=r"hyrea.format_weight would be ignored.*\n.*hyrea.grader would be ignored"):
        start(checkpoint, FUNCTION, *trainers.hyrea_options(format_weight=0.3, grader="own.py:check"))


@pytest.mark.parametrize(
    ("own_function", "key", "part"),
    [(False, None, "accuracy"), (False, "acc", "accuracy"), (True, None, "recipe_overall"), (True, "acc", "acc")],
)
def test_the_group_filter_does_not_read_our_terms(checkpoint, own_function, key, part):
    overrides = [FUNCTION] if own_function else []
    if trainers.IS_VERL:
        overrides += ["algorithm.filter_groups.enable=true", f"algorithm.filter_groups.metric={key or 'reward'}"]
        assert start(checkpoint, *overrides).algorithm.filter_groups.metric == part
    else:
        overrides += ["algorithm.online_filtering=true", f"algorithm.filter_key={key or 'overall'}"]
        assert start(checkpoint, *overrides).algorithm.filter_key == part


def test_a_template_setting_is_accepted_only_if_it_keeps_the_prompt(thinking_model, tmp_path):
    if trainers.IS_VERL:
        same = "+data.apply_chat_template_kwargs.enable_thinking=true"
        other = "+data.apply_chat_template_kwargs.enable_thinking=false"
    else:
        (tmp_path / "same.jinja").write_text(grpo.THINKING_TEMPLATE)
        (tmp_path / "other.jinja").write_text(grpo.THINKING_TEMPLATE + "</think>")
        same = "data.override_chat_template=same.jinja"
        other = "data.override_chat_template=other.jinja"
    assert find_job(start(thinking_model, same))
    with pytest.raises(HyReaError, match=r"other words.*</think>' in place of"):
        start(thinking_model, other)


@grpo.needs_easyr1
@pytest.mark.parametrize("kind", ["batch", "sequential"])
def test_easyr1_calls_the_function_and_shows_it_no_markers(checkpoint, tmp_path, kind):
    from verl.protocol import DataProto
    from verl.workers.reward import AutoRewardManager

    (tmp_path / "own.py").write_text(
        f"REWARD_TYPE = {kind!r}\n"
        "def score(row):\n"
        "    accuracy = float(row['response'] == f\"a{row['ground_truth'] + 1}<|im_end|>\")\n"
        "    return {'overall': accuracy + 1, 'accuracy': accuracy, 'length': row['response_length']}\n"
        "main = score if REWARD_TYPE == 'sequential' else lambda rows: [score(row) for row in rows]\n"
    )
    config = start(checkpoint, FUNCTION, "worker.reward.skip_special_tokens=false")
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    responses = torch.tensor([tokenizer.encode(f"{TWO_SWITCHES}7<|im_end|>")] * 2)
    mask = torch.ones_like(responses)
    tensors = {"prompts": responses[:, :0], "responses": responses, "response_mask": mask, "attention_mask": mask}
    data = DataProto.from_dict(tensors, non_tensors={"ground_truth": [json.dumps(6), json.dumps(5)]})
    rewards, parts = AutoRewardManager(config.worker.reward, tokenizer).compute_reward(data)
    assert rewards[:, -1].tolist() == pytest.approx([2.05, 1.0])
    assert parts["length"] == [9, 9]


def verl_rollout(config, row, response):
    """Runs HyRea's agent loop on a given response, and then verl's scoring. Only vLLM and Ray are left out."""
    from verl.experimental.agent_loop.agent_loop import AgentLoopWorker, DictConfigWrap
    from verl.experimental.reward_loop import RewardLoopWorker
    from verl.workers.rollout.replica import TokenOutput

    from easyr1_ext.upstream.agent_loop import LATENTS_KEY, HyReaAgentLoop

    tokenizer = AutoTokenizer.from_pretrained(config.actor_rollout_ref.model.path)

    async def generate(**request):
        return TokenOutput(
            token_ids=tokenizer.encode(response, add_special_tokens=False), extra_fields={LATENTS_KEY: 1}
        )

    async def run():
        worker = object.__new__(AgentLoopWorker)
        handle = SimpleNamespace(compute_score=SimpleNamespace(remote=RewardLoopWorker(config).compute_score))
        vars(worker).update(config=config, tokenizer=tokenizer, processor=None, mm_processor_kwargs={})
        worker.reward_loop_worker_handles = [handle]
        server = SimpleNamespace(generate=generate)
        arguments = [DictConfigWrap(config), server, tokenizer, None, None, DictConfigWrap(config.data)]
        output = await HyReaAgentLoop(*arguments, hf_model_type="qwen2").run({}, **row)
        await worker._compute_score([output], kwargs=row)
        assert output.extra_fields[LATENTS_KEY] == 1
        return output

    return asyncio.run(run())


def prepared_verl_row(config, tmp_path, **columns):
    """What verl's dataset yields for a problem that HyRea has prepared."""
    from datasets import Dataset

    from easyr1_ext.upstream.trainer import init_dataloader

    (tmp_path / "a.json").write_text(json.dumps([{"problem": question, **columns} for question in ("A?", "B?")]))
    config.data.train_files = config.data.val_files = "a.json"
    init_dataloader(lambda trainer: None)(SimpleNamespace(config=config))
    row = Dataset.from_parquet(config.data.train_files)[0]
    return {**row, "raw_prompt": row["prompt"], "extra_info": {}}


@tiny.needs_verl
@pytest.mark.parametrize(
    ("data_source", "answer", "expected"),
    [("openai/gsm8k", "#### 7", 1.05), ("math_dapo", "Answer: 7", 1.05), ("math_dapo", "Answer: 8", -1.0)],
)
def test_verl_scores_its_own_layout_by_data_source(checkpoint, data_source, answer, expected):
    config = start(checkpoint, "~data.answer_key")
    assert config.reward.num_workers > 0
    row = {"raw_prompt": [{"role": "user", "content": "?"}], "reward_model": {"ground_truth": "7"}}
    output = verl_rollout(config, {**row, "data_source": data_source}, f"{TWO_SWITCHES}{answer}<|im_end|>")
    assert output.reward_score == pytest.approx(expected)


@tiny.needs_verl
def test_verls_function_gets_a_prepared_rows_answer_and_columns(checkpoint, tmp_path):
    (tmp_path / "own.py").write_text(
        "async def compute_score(data_source, solution_str, ground_truth, extra_info):\n"
        "    return (data_source, solution_str, ground_truth, extra_info['level']) == ('mine', 'a', [1, 'b'], 3)\n"
    )
    config = start(checkpoint, FUNCTION)
    row = prepared_verl_row(config, tmp_path, answer=[1, "b"], level=3, data_source="mine")
    assert verl_rollout(config, row, f"{TWO_SWITCHES}<|im_end|>").reward_score == pytest.approx(1.05)


@tiny.needs_verl
def test_verls_overlong_penalty_applies_to_hyreas_reward(checkpoint, tmp_path):
    buffer = "overlong_buffer_cfg:{enable:true,len:8,penalty_factor:10,log:false}"
    config = start(checkpoint, "reward.reward_manager.name=dapo", f"+reward.reward_kwargs={{max_resp_len:32,{buffer}}}")
    row = prepared_verl_row(config, tmp_path, answer=1)
    responses = ["1" * 32, "1" * 26 + r"\boxed{1}<|im_end|>", r"\boxed{1}<|im_end|>"]
    assert [verl_rollout(config, row, text).reward_score for text in responses] == pytest.approx([-10, -4.1, 0.9])


@tiny.needs_verl
def test_verl_asks_an_r1_style_model_as_its_template_does(thinking_model, tmp_path):
    from verl.utils.tokenizer.continuous_token_wiring import create_continuous_token_builder

    tokenizer = AutoTokenizer.from_pretrained(thinking_model)
    with pytest.raises(ValueError, match="im_end"):  # once this passes, the override can go
        create_continuous_token_builder(tokenizer, hf_model_type="qwen2")
    config = start(thinking_model)
    row = prepared_verl_row(config, tmp_path, answer=1)
    output = verl_rollout(config, row, r"a</think>\boxed{1}<stop>")
    assert output.prompt_ids == tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)["input_ids"]
    assert output.reward_score == pytest.approx(0.9)
    assert verl_rollout(config, row, r"\boxed{1}<stop>").reward_score == 0


@tiny.needs_verl
def test_a_rollout_from_another_agent_loop_is_refused(checkpoint):
    from verl.experimental.agent_loop.agent_loop import AgentLoopOutput, AgentLoopWorker

    worker = SimpleNamespace(config=start(checkpoint, "~data.answer_key"))
    with pytest.raises(HyReaError, match="agent_name"):
        asyncio.run(AgentLoopWorker._compute_score(worker, [AgentLoopOutput.model_construct()], kwargs={}))
