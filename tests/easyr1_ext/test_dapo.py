"""DAPO's group filter and overlong penalty, GSPO, and users' rewards, each through the trainer's own command."""

import json
from collections import defaultdict
from statistics import fmean

import pytest
from datasets import Dataset
from transformers import AutoTokenizer, GenerationConfig

from easyr1_ext.launch import read_model_spec
from hyrea_plugins.reward.final_text import final_text
from hyrea_plugins.utils.recipes import RECIPES
from tests.support import grpo, trainers

pytestmark = [grpo.needs_trainer, pytest.mark.slow]
ACTOR = "actor_rollout_ref.actor"
MAX_TOKENS = grpo.SETTINGS["response_length"]
ROLLOUTS_PER_STEP = 32
OVERLONG_PENALTY = [
    "reward.reward_manager.name=dapo",
    f"+reward.reward_kwargs.max_resp_len={MAX_TOKENS}",
    "+reward.reward_kwargs.overlong_buffer_cfg={enable:true,len:8,penalty_factor:10,log:true}",
]


def overlong_penalty(response):
    return min(0, 10 * (MAX_TOKENS - 8 - len(response)) / 8)


def split_rows(rows, prompts):
    """Each row as its question and its response. `prompts` has the ids that each question must be asked with."""
    pairs = [(q, row[len(ids) :]) for row in rows for q, ids in prompts.items() if row[: len(ids)] == ids]
    assert len(pairs) == len(rows)
    return pairs


def prompt_ids(tokenizer, messages):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]


# It gives no group of an unsolvable problem a point, although some of its responses are well formed.
GRADER = """
def score(response, gold, question, columns):
    assert question == f"Problem {gold}?"
    return columns["worth"] * (1 + len(response) % 2) / 2
"""


def test_a_thinking_model_with_a_users_grader_the_group_filter_and_gspo(tmp_path):
    model = grpo.save_thinking_model(tmp_path / "model")
    problems = [{"problem": f"Problem {n}?", "answer": n, "worth": int(n % 3 > 0)} for n in range(60)]
    (tmp_path / "problems.json").write_text(json.dumps(problems))
    (tmp_path / "grader.py").write_text(GRADER)
    overrides = [*trainers.hyrea_options(grader="grader.py:score", require_box=False), "data.shuffle=false"]
    if trainers.IS_VERL:
        recipe = RECIPES / "hyrea_grpo_verl_thinking.yaml"
        overrides += ["algorithm.filter_groups.enable=true", *OVERLONG_PENALTY]
        overrides += [f"{ACTOR}.policy_loss.loss_mode=gspo", f"{ACTOR}.loss_agg_mode=seq-mean-token-mean"]
        overrides += ["actor_rollout_ref.rollout.max_model_len=128"]
        actor = ACTOR
    else:
        recipe = RECIPES / "hyrea_grpo_thinking.yaml"
        overrides += ["algorithm.online_filtering=true", "worker.rollout.max_num_batched_tokens=512"]
        overrides += ["worker.actor.loss_type=gspo_token", "worker.actor.loss_avg_mode=seq"]
        actor = "worker.actor"
    overrides += [f"{actor}.ppo_epochs=2", f"{actor}.clip_ratio_low=0.03", f"{actor}.clip_ratio_high=0.03"]
    settings = {"recipe": recipe, "problems": "problems.json", "steps": 2, "save_every": 2, "micro_batch": 8}
    probe = {"GRADIENTS": str(tmp_path / "gradients")}
    output = grpo.train(tmp_path, model, *overrides, environment=probe, **settings)
    steps = trainers.read_steps(tmp_path)
    grpo.check_parity(steps)

    tokenizer = AutoTokenizer.from_pretrained(model)
    spec = read_model_spec(model, is_hyrea_recipe=True)
    micro_batches = list(grpo.read_gradients(tmp_path / "gradients"))
    rows = [row for rows, _ in micro_batches for row in rows]
    prompts = {n: prompt_ids(tokenizer, [{"role": "user", "content": f"Problem {n}?"}]) for n in range(60)}
    rollouts = split_rows(rows, prompts)
    assert all(row.count(tokenizer.bos_token_id) == 1 for row in rows)

    # A response ends at its first stop token, or else at the limit.
    stop_ids = {tokenizer.eos_token_id, *GenerationConfig.from_pretrained(model).eos_token_id}
    assert not any(stop_ids & set(response[:-1]) for _, response in rollouts)
    early_ends = {response[-1] for _, response in rollouts if len(response) < MAX_TOKENS}
    assert set(tokenizer.convert_tokens_to_ids(["<eos>", "<stop>"])) <= early_ends <= stop_ids

    # No group that is trained on is all wrong.
    assert "the group filter reads the reward's part `accuracy`" in output
    assert all(problems[number]["worth"] for number, _ in rollouts)

    def reward_of(number, response):
        text = final_text(tokenizer, response, prompts[number])
        accuracy = 0 if text is None else (1 + len(text) % 2) / 2
        is_well_formed = bool(text and text.strip()) and response[-1] in stop_ids
        span_terms = 0.1 * spec.count_switches(response) / 16 + 0.2 * (1 - len(response) / MAX_TOKENS)
        penalty = overlong_penalty(response) if trainers.IS_VERL else 0
        return accuracy * (0.8 + span_terms) + 0.1 * is_well_formed + penalty

    rewards = [reward_of(*rollout) for rollout in rollouts[:ROLLOUTS_PER_STEP]]
    assert logged_score(tmp_path) == pytest.approx(fmean(rewards), abs=1e-5)
    assert min(rewards) < -9 if trainers.IS_VERL else min(rewards) == 0

    # GSPO clips a whole response or none of it, and no forced token has a gradient.
    kinds_by_epoch = defaultdict(set)
    gradients = [part for rows, gradient in micro_batches for part in gradient.split([len(row) for row in rows])]
    for index, ((_, response), gradient) in enumerate(zip(rollouts, gradients, strict=True)):
        has_gradient = gradient[-len(response) - 1 : -1].any(-1).tolist()
        is_sampled = [spec.is_sampled(token) for token in response]
        assert has_gradient in (is_sampled, [False] * len(response))
        kinds_by_epoch[index // ROLLOUTS_PER_STEP].add(any(has_gradient))
    assert kinds_by_epoch[0] == {True}
    assert kinds_by_epoch[1] == {True, False}

    merged = grpo.merge(tmp_path, 2)
    assert GenerationConfig.from_pretrained(merged).eos_token_id == GenerationConfig.from_pretrained(model).eos_token_id
    assert AutoTokenizer.from_pretrained(merged).chat_template == grpo.THINKING_TEMPLATE


def logged_score(folder):
    """The mean reward of the rollouts that step 1 trained on, as the trainer itself logs it."""
    entries = [json.loads(line) for line in (folder / trainers.LOG).read_text().splitlines()]
    entry = next(entry for entry in entries if entry["step"] == 1)
    return entry["data"]["critic/score/mean"] if trainers.IS_VERL else entry["critic"]["score"]["mean"]


# Both give +1 or -1, as DAPO does.
VERL_REWARD = """
def compute_score(data_source, solution_str, ground_truth, extra_info, modulus):
    assert data_source == "parity" and extra_info["index"] == ground_truth and "hyrea_latents" not in extra_info
    is_right = len(solution_str) % modulus == ground_truth % modulus
    return {"score": 1.0 if is_right else -1.0, "acc": is_right, "pred": solution_str[-1:]}
"""
EASYR1_REWARD = """
def compute_score(rows, modulus):
    scores = [1.0 if len(row["response"]) % modulus == row["ground_truth"] % modulus else -1.0 for row in rows]
    return [{"overall": score, "accuracy": score, "accuracy_normalized": (score + 1) / 2} for score in scores]
"""


def test_a_recipe_with_its_own_reward_function_and_prompt_format(checkpoint, tmp_path):
    recipe = trainers.stock_recipe(tmp_path, grpo.PROBLEMS)
    overrides = [*trainers.hyrea_options(brevity_weight=0.2), "algorithm.adv_estimator=reinforce_plus_plus"]
    if trainers.IS_VERL:
        messages = {
            n: [{"role": "system", "content": "Be odd."}, {"role": "user", "content": f"{n}?"}] for n in range(12)
        }
        rows = [
            {
                "problem": messages[n],
                "data_source": "parity",
                "reward_model": {"ground_truth": n},
                "extra_info": {"index": n},
            }
            for n in messages
        ]
        (tmp_path / "own.py").write_text(VERL_REWARD)
        overrides += [
            "actor_rollout_ref.model.external_lib=easyr1_ext.upstream.register",
            "actor_rollout_ref.rollout.agent.default_agent_loop=hyrea",
            "reward.custom_reward_function.path=own.py",
            "reward.custom_reward_function.name=compute_score",
            "+reward.custom_reward_function.reward_kwargs.modulus=2",
            "~data.answer_key",
            *OVERLONG_PENALTY,
            "algorithm.filter_groups={enable:true,metric:acc}",
            # This rejects about half of the rows, by the sign of their rounding errors.
            "algorithm.rollout_correction={rollout_is:token,rollout_rs:seq_sum_k1,rollout_rs_threshold:'1.0_2.0'}",
        ]
    else:
        messages = {n: [{"role": "user", "content": f"{n}? Be odd."}] for n in range(40)}
        rows = [{"problem": f"{n}?", "answer": n} for n in messages]
        (tmp_path / "own.py").write_text(EASYR1_REWARD)
        (tmp_path / "prompt.jinja").write_text("{{ content }} Be odd.")
        overrides += [
            "data.format_prompt=prompt.jinja",
            "worker.reward.reward_function=own.py:compute_score",
            "worker.reward.reward_function_kwargs.modulus=2",
            "algorithm.online_filtering=true",
            "algorithm.filter_key=accuracy_normalized",
        ]
    Dataset.from_list(rows).to_parquet(tmp_path / "own.parquet")
    probe = {"GRADIENTS": str(tmp_path / "gradients")}
    grpo.train(tmp_path, checkpoint, *overrides, recipe=recipe, problems="own.parquet", steps=2, environment=probe)
    steps = trainers.read_steps(tmp_path)
    grpo.check_parity(steps)

    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    spec = read_model_spec(checkpoint, is_hyrea_recipe=True)
    trained_rows = [row for rows, _ in grpo.read_gradients(tmp_path / "gradients") for row in rows]
    rollouts = split_rows(trained_rows, {n: prompt_ids(tokenizer, messages[n]) for n in messages})

    def reward_of(number, response):
        is_right = len(tokenizer.decode(response, skip_special_tokens=True)) % 2 == number % 2
        span_terms = 0.1 * min(spec.count_switches(response), 4) / 4 + 0.2 * (1 - len(response) / MAX_TOKENS)
        penalty = overlong_penalty(response) if trainers.IS_VERL else 0
        return (1 + span_terms if is_right else -1) + penalty

    rewards = [reward_of(*rollout) for rollout in rollouts[:ROLLOUTS_PER_STEP]]
    assert logged_score(tmp_path) == pytest.approx(fmean(rewards), abs=1e-5)
    assert steps[1]["reward/overall"] > steps[1]["reward/recipe_overall"]
    if trainers.IS_VERL:
        assert 0 < steps[1]["rollout_corr/rollout_rs_seq_masked_fraction"] < 1
