"""Forced tokens, which are masked, do not make any accepted estimator or loss wrong. All run in the trainers' code."""

import numpy as np
import pytest
import torch

from easyr1_ext.easyr1 import config as easyr1_config
from easyr1_ext.upstream import reward_settings
from hyrea_plugins.method.spec import Spec
from tests.support import grpo, tiny, trainers

pytestmark = grpo.needs_trainer
SPEC = Spec(start_id=1, latent_id=2, end_id=3)
RESPONSES = [[9, 1, 2, 3, 9], [9, 9], [9, 9, 1, 2], [1, 2, 3, 1, 2, 3], [9, 9, 9], [9, 1, 2, 3, 9, 9]]
REWARDS = [0.1, 0.9, 1.0, 0.8, 0.0, 0.3]  # the best of each group ends in a forced token
GROUPS = np.array(list("aaabbb"), dtype=object)
ESTIMATORS = reward_settings.ESTIMATORS if trainers.IS_VERL else easyr1_config.ESTIMATORS


def pad(rows):
    return torch.nn.utils.rnn.pad_sequence([torch.as_tensor(row) for row in rows], batch_first=True)


def verl_advantages(estimator, responses, output_class=None):
    from verl.experimental.agent_loop.agent_loop import AgentLoopMetrics
    from verl.protocol import DataProto
    from verl.trainer.config import AlgoConfig
    from verl.trainer.ppo.v1.utils import compute_advantage_for_multi_trajectories

    from easyr1_ext.upstream.agent_loop import HyReaOutput

    rows = []
    for response, reward in zip(responses, REWARDS, strict=True):
        mask = [int(SPEC.is_sampled(token)) for token in response]
        fields = {"response_ids": response, "response_mask": mask, "reward_score": reward}
        rows.append((output_class or HyReaOutput)(prompt_ids=[9], metrics=AgentLoopMetrics(), **fields).as_dict())
    tensors = {
        "token_level_rewards": pad([row["rm_scores"] for row in rows]),
        "response_mask": pad([row["response_mask"] for row in rows]),
    }
    keys = [f"{group}_{index}_0" for index, group in enumerate(GROUPS)]
    data = DataProto.from_dict(tensors, {"uid": GROUPS})
    return compute_advantage_for_multi_trajectories(data, keys, estimator, config=AlgoConfig()).batch["advantages"]


def easyr1_advantages(estimator, responses):
    from verl.protocol import DataProto
    from verl.trainer.ray_trainer import compute_advantage

    rewards = pad([[0.0] * (len(response) - 1) + [reward] for response, reward in zip(responses, REWARDS, strict=True)])
    data = DataProto.from_dict({"token_level_rewards": rewards, "response_mask": pad(responses) > 0}, {"uid": GROUPS})
    return compute_advantage(data, estimator).batch["advantages"]


def on_sampled_tokens(compute_advantages, estimator, responses, **options):
    tokens = pad(responses)
    return compute_advantages(estimator, responses, **options)[(tokens > 0) & SPEC.is_sampled(tokens)]


def without_forced_tokens(responses):
    return [[token for token in response if SPEC.is_sampled(token)] for response in responses]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_advantages_are_those_of_the_sampled_tokens_alone(estimator):
    compute = verl_advantages if trainers.IS_VERL else easyr1_advantages
    actual = on_sampled_tokens(compute, estimator, RESPONSES)
    expected = on_sampled_tokens(compute, estimator, without_forced_tokens(RESPONSES))
    if estimator == "reinforce_plus_plus" and not trainers.IS_VERL:  # its batch's mean and spread count all tokens
        actual = (actual - actual.mean()) / actual.std()
    assert expected.std() > 0.05
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@tiny.needs_verl
def test_verls_own_output_would_lose_the_reward_on_a_forced_token():
    from verl.experimental.agent_loop import AgentLoopOutput

    stock = on_sampled_tokens(verl_advantages, "reinforce_plus_plus", RESPONSES, output_class=AgentLoopOutput)
    assert (stock - on_sampled_tokens(verl_advantages, "reinforce_plus_plus", RESPONSES)).abs().max() > 1


def policy_losses():
    """Each loss, as a function of the old and new log-probabilities, the advantages and the mask."""
    if not trainers.IS_VERL:
        from verl.trainer.core_algos import compute_policy_loss

        settings = {"clip_ratio_low": 0.2, "clip_ratio_high": 0.2, "clip_ratio_dual": 3, "loss_avg_mode": "seq"}
        settings |= {"tau_positive": 1, "tau_negative": 1}
        for name in easyr1_config.LOSS_TYPES:
            yield name, lambda *tensors, name=name: compute_policy_loss(*tensors, loss_type=name, **settings)
        return
    from verl.trainer.ppo.core_algos import POLICY_LOSS_REGISTRY
    from verl.utils.config import omega_conf_to_dataclass

    recipe = grpo.load_recipe(trainers.SHIPPED_RECIPE, "actor_rollout_ref.actor.policy_loss.dro_beta=1")
    config = omega_conf_to_dataclass(recipe.actor_rollout_ref.actor)
    for name, function in POLICY_LOSS_REGISTRY.items():
        if name != "bypass_mode":  # it is refused
            yield name, lambda *tensors, function=function: function(*tensors, "seq-mean-token-mean", config)


def test_each_loss_has_the_gradient_of_the_sampled_tokens_alone():
    torch.manual_seed(0)
    tokens = pad(RESPONSES)
    mask = (tokens > 0) & SPEC.is_sampled(tokens)
    old_log_probs = -torch.rand(mask.shape)
    log_probs = (old_log_probs + torch.where(mask, 0.1 * torch.randn(mask.shape), -5)).requires_grad_()
    advantages = (torch.tensor(REWARDS) - 0.5)[:, None].expand(mask.shape)
    tensors = [old_log_probs, log_probs, advantages, mask]
    compacted = [pad([row[kept] for row, kept in zip(tensor, mask, strict=True)]) for tensor in tensors]

    def gradient(loss, inputs):
        return torch.autograd.grad(loss(*inputs)[0], log_probs, retain_graph=True)[0]

    losses = dict(policy_losses())
    assert "gspo" in losses
    for name, loss in losses.items():
        expected = gradient(loss, compacted)
        assert torch.allclose(gradient(loss, tensors), expected, atol=1e-6), name
        assert not torch.allclose(gradient(loss, [*tensors[:3], tokens > 0]), expected, atol=1e-6), name
