"""One run of the shipped recipe, which is killed, resumed, and at last stopped for want of replay."""

import signal
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from hyrea_plugins.evaluation import trainer_logs
from hyrea_plugins.method.spec import find_spec
from hyrea_plugins.reward.function import RewardFunction, RewardOptions, Sample
from tests.support import engines, grpo, reference, tiny, trainers

pytestmark = grpo.needs_trainer
TEMPERATURE = 0.6
ROLLOUTS_PER_STEP = 32


class Run(NamedTuple):
    folder: Path
    saved_step: int  # the first launch was killed once it had saved this step
    first_output: str
    first_steps: dict
    second_output: str
    second_steps: dict


class Rollout(NamedTuple):
    question: str
    prompt: list
    response: list


@pytest.fixture(scope="module")
def run(checkpoint, tmp_path_factory):
    """Padding-free, with dynamic batching, and with a reference model."""
    folder = tmp_path_factory.mktemp("grpo")
    settings = {"temperature": TEMPERATURE, "kl_loss": True, "max_tokens_per_gpu": 384, "save_every": 2, "steps": 20}
    # As in verl, the KL loss then has no gradient at the reference.
    overrides = [] if trainers.IS_VERL else ["algorithm.kl_penalty=low_var_kl"]

    def launch(**options):
        return grpo.train(folder, checkpoint, *overrides, **settings, **options)

    save_gradients = {"GRADIENTS": str(folder / "gradients")}
    first_output = launch(until=lambda: grpo.last_saved(folder), status=-signal.SIGKILL, environment=save_gradients)
    first_steps = trainers.read_steps(folder)
    saved_step = grpo.last_saved(folder)
    stop_replay = {"NO_REPLAY_AFTER": str(grpo.checkpoint_folder(folder, saved_step + 2))}
    second_output = launch(status=1, environment=stop_replay)
    return Run(folder, saved_step, first_output, first_steps, second_output, trainers.read_steps(folder))


def test_rollouts_and_actor_agree(run):
    grpo.check_parity(run.first_steps | run.second_steps)
    assert abs(run.first_steps[1]["actor/kl_loss"]) < 1e-8  # the reference replays too


def test_a_killed_run_goes_on_from_its_checkpoint(run):
    assert list(run.second_steps) == [run.saved_step + 1, run.saved_step + 2]
    assert run.second_steps[run.saved_step + 1]["actor/kl_loss"] > 1e-4  # the weights are no longer the reference's
    kept_logs = list((run.folder / trainers.FOLDER).glob("experiment_log-*.jsonl"))
    assert trainer_logs.read_steps(kept_logs) == run.first_steps


def test_a_run_with_no_replay_stops_before_it_learns(run):
    assert f"At step {run.saved_step + 3}, the rollouts' and the actor's log-probabilities differ" in run.second_output


def test_it_does_not_resume_over_another_model(run, tmp_path, checkpoint):
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    model.lm_head.weight.data[0, 1] += 1
    model.save_pretrained(tmp_path)
    assert "did not start from" in grpo.train(run.folder, tmp_path, status=1)


def test_the_log(run):
    names = ["overall", "accuracy", "format", "latent", "tokens", "spans", "switches", "grader_timeout"]
    assert all(f"reward/{name}" in step for step in run.first_steps.values() for name in names)
    assert "36 problems for training and 4 for validation" in run.first_output
    assert "1 that contain a marker's text" in run.first_output


def read_first_step(path):
    """The probe's record of step 1: its rows, and each micro-batch's gradient as [tokens, hidden]."""
    rows = []
    gradients = []
    for micro_batch, gradient in grpo.read_gradients(path):
        rows += micro_batch
        gradients.append(gradient)
        if len(rows) == ROLLOUTS_PER_STEP:
            break
    return rows, gradients


def split_row(row, tokenizer):
    opening = tokenizer.encode("<|im_start|>assistant\n")
    prompt_length = next(length for length in range(len(row)) if row[:length][-len(opening) :] == opening)
    prompt = row[:prompt_length]
    question = tokenizer.decode(prompt).split("\n")[1].partition("<")[0]
    return Rollout(question, prompt, row[prompt_length:])


def advantages_of(rollouts, reward_function):
    """Equation 7: each reward, standardized among the rollouts of its question."""
    parts = reward_function.compute_batch([Sample(row.response, grpo.PROBLEMS[row.question]) for row in rollouts])
    rewards = torch.tensor([part["overall"] for part in parts])
    advantages = []
    for rollout, reward in zip(rollouts, rewards, strict=True):
        group = rewards[[other.question == rollout.question for other in rollouts]]
        advantages.append((reward - group.mean()) / (group.std() + 1e-6))
    return advantages


def grpo_gradient(model, rollouts, advantages):
    """The gradient of equation 6 at every row's last hidden states, as [tokens, hidden]."""
    spec = find_spec(model.config)
    all_hidden_states = []
    objectives = []
    for rollout, advantage in zip(rollouts, advantages, strict=True):
        hidden_states = reference.hidden_states(model, rollout.prompt + rollout.response).detach().requires_grad_()
        response = torch.tensor(rollout.response)
        logits = model.lm_head(hidden_states[len(rollout.prompt) - 1 : -1]) / TEMPERATURE
        log_probs = logits.log_softmax(-1)[range(len(response)), response]
        ratio = (log_probs - log_probs.detach()).exp()
        objective = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        is_sampled = (response != spec.latent_id) & (response != spec.end_id)
        all_hidden_states.append(hidden_states)
        objectives.append(objective[is_sampled])
    loss = -torch.cat(objectives).mean()
    return torch.cat(torch.autograd.grad(loss, all_hidden_states))


def test_the_gradient_is_that_of_equations_6_and_7(run, checkpoint):
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    spec = find_spec(model.config)
    rows, gradients = read_first_step(run.folder / "gradients")
    assert len(gradients) > 1
    assert any(not spec.is_sampled(row[-1]) or row[-1] == spec.start_id for row in rows)  # cut inside a span

    rollouts = [split_row(row, tokenizer) for row in rows]
    max_tokens = grpo.SETTINGS["response_length"]
    reward_function = RewardFunction(tokenizer, spec, RewardOptions(), max_tokens, [tokenizer.eos_token_id])
    expected = grpo_gradient(model, rollouts, advantages_of(rollouts, reward_function))
    actual = torch.cat(gradients)
    assert (actual - expected).norm() < 1e-3 * expected.norm()

    next_tokens = torch.tensor([token for row in rows for token in [*row[1:], -1]])
    assert not actual[(next_tokens == spec.latent_id) | (next_tokens == spec.end_id)].any()
    assert actual[next_tokens == spec.start_id].norm() > 0.05 * actual.norm()


def test_a_merged_checkpoint_decodes_in_vllm(run, checkpoint):
    folder = grpo.merge(run.folder, run.saved_step + 2)
    before = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    after = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    assert find_spec(after.config) == find_spec(before.config)
    assert (after.lm_head.weight - before.lm_head.weight.bfloat16()).abs().max() > 1e-3
    prompts = [[*tiny.text_ids(4, seed), find_spec(after.config).start_id] for seed in range(16)]
    with engines.running(folder) as llm:
        responses = engines.complete(llm, prompts, engines.vllm.SamplingParams(temperature=0, max_tokens=12))
    assert responses == [reference.greedy(after, prompt, 12) for prompt in prompts]
    assert responses != [reference.greedy(after, prompt, 12, feedback=False) for prompt in prompts]
