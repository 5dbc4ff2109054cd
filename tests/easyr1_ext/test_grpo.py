"""One run of the shipped recipe, which is killed, resumed, and at last stopped for want of replay."""

import pickle
import signal
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from hyrea_plugins.evaluation import trainer_logs as rewards
from hyrea_plugins.method.spec import find_spec
from hyrea_plugins.reward.function import RewardFunction, RewardOptions
from tests.support import engines, grpo, reference, tiny, trainers

pytestmark = grpo.needs_trainer
TEMPERATURE, ROLLOUTS = 0.6, 32


@pytest.fixture(scope="module")
def run(checkpoint, tmp_path_factory):
    """Padding-free, with dynamic batching, and with a reference model."""
    folder = tmp_path_factory.mktemp("grpo")
    settings = {"temperature": TEMPERATURE, "kl_loss": True, "max_tokens_per_gpu": 384, "save_every": 2, "steps": 20}
    overrides = [] if grpo.IS_VERL else ["algorithm.kl_penalty=low_var_kl"]  # as in verl: no gradient at the reference

    def train(**how):
        return grpo.train(folder, checkpoint, *overrides, **settings, **how), trainers.read_steps(folder)

    watch = {"GRADIENTS": str(folder / "gradients")}
    output, steps = train(until=lambda: grpo.last_saved(folder), status=-signal.SIGKILL, environment=watch)
    saved = grpo.last_saved(folder)
    control = {"NO_REPLAY_AFTER": str(folder / "saved" / f"global_step_{saved + 2}")}
    last_output, later_steps = train(status=1, environment=control)
    return SimpleNamespace(**locals())


def test_rollouts_and_actor_agree(run):
    grpo.check_parity(run.steps | run.later_steps)
    assert abs(run.steps[1]["actor/kl_loss"]) < 1e-8  # the reference replays too


def test_a_killed_run_goes_on_from_its_checkpoint(run):
    assert list(run.later_steps) == [run.saved + 1, run.saved + 2]
    assert run.later_steps[run.saved + 1]["actor/kl_loss"] > 1e-4  # the weights are no longer the reference's
    assert rewards.read_steps(list((run.folder / "saved").glob("experiment_log-*.jsonl"))) == run.steps


def test_a_run_with_no_replay_stops_before_it_learns(run):
    assert f"At step {run.saved + 3}, the rollouts' and the actor's log-probabilities differ" in run.last_output


def test_it_does_not_resume_over_another_model(run, tmp_path, checkpoint):
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    model.lm_head.weight.data[0, 1] += 1
    model.save_pretrained(tmp_path)
    assert "did not start from" in grpo.train(run.folder, tmp_path, status=1)


def test_the_log(run):
    names = ["overall", "accuracy", "format", "latent", "tokens", "spans", "switches", "grader_timeout"]
    assert all(f"reward/{name}" in step for step in run.steps.values() for name in names)
    assert "36 problems for training and 4 for validation" in run.output
    assert "1 that contain a marker's text" in run.output


def test_the_gradient_is_that_of_equations_6_and_7(run, checkpoint):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(checkpoint), AutoTokenizer.from_pretrained(checkpoint)
    spec, rows, seen = find_spec(model.config), [], []
    with (run.folder / "gradients").open("rb") as file:
        while len(rows) < ROLLOUTS:
            micro_batch, gradient = pickle.load(file)
            rows += micro_batch
            seen.append(gradient[0, : sum(map(len, micro_batch))])
    assert len(seen) > 1
    score, opening = (
        RewardFunction(tokenizer, spec, RewardOptions(), 32).compute,
        tokenizer.encode("<|im_start|>assistant\n"),
    )
    starts = [next(at for at in range(len(row)) if row[:at][-len(opening) :] == opening) for row in rows]
    questions = [
        tokenizer.decode(row[:at]).split("\n")[1].partition("<")[0] for row, at in zip(rows, starts, strict=True)
    ]
    assert any(not spec.is_sampled(row[-1]) or row[-1] == spec.start_id for row in rows)  # cut inside a span

    r = torch.tensor(
        [score(row[at:], grpo.PROBLEMS[q])["overall"] for row, at, q in zip(rows, starts, questions, strict=True)]
    )
    hidden = [reference.hidden_states(model, row).detach().requires_grad_() for row in rows]
    terms = []
    for i, (row, at) in enumerate(zip(rows, starts, strict=True)):
        group = r[[question == questions[i] for question in questions]]
        advantage = (r[i] - group.mean()) / (group.std() + 1e-6)
        response = torch.tensor(row[at:])
        log_probs = (model.lm_head(hidden[i][at - 1 : -1]) / TEMPERATURE).log_softmax(-1)[
            range(len(response)), response
        ]
        ratio = (log_probs - log_probs.detach()).exp()
        term = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        terms.append(term[(response != spec.latent_id) & (response != spec.end_id)])
    expected, actual = torch.cat(torch.autograd.grad(-torch.cat(terms).mean(), hidden)), torch.cat(seen)

    assert (actual - expected).norm() < 1e-3 * expected.norm()
    predicted = torch.tensor([token for row in rows for token in [*row[1:], -1]])
    assert not actual[(predicted == spec.latent_id) | (predicted == spec.end_id)].any()
    assert actual[predicted == spec.start_id].norm() > 0.05 * actual.norm()


def test_a_merged_checkpoint_decodes_in_vllm(run, checkpoint):
    folder = grpo.merge(run.folder, run.saved + 2)
    before, after = (AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32) for path in (checkpoint, folder))
    assert find_spec(after.config) == find_spec(before.config)
    assert (after.lm_head.weight - before.lm_head.weight.bfloat16()).abs().max() > 1e-3
    prompts = [[*tiny.text_ids(4, seed), find_spec(after.config).start_id] for seed in range(16)]
    with engines.running(folder) as llm:
        responses = engines.complete(llm, prompts, engines.vllm.SamplingParams(temperature=0, max_tokens=12))
    assert responses == [reference.greedy(after, prompt, 12) for prompt in prompts]
    assert responses != [reference.greedy(after, prompt, 12, feedback=False) for prompt in prompts]
