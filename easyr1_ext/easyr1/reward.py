"""EasyR1's reward manager, with HyRea's reward, which needs token ids where EasyR1's reward functions get text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from ..job import find_job

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase
    from verl.protocol import DataProto
    from verl.workers.reward import RewardConfig

    from hyrea_plugins.reward.function import RewardFunction

# The rewards, [rows, response length], and each logged part's value for each row.
RewardsAndParts = tuple[torch.Tensor, dict[str, list[float]]]


def reward_manager_class(base: Any) -> type:
    """Subclasses `AutoRewardManager`."""

    class HyReaRewardManager(base):
        _hyrea_reward: RewardFunction | None = None

        def __init__(self, config: RewardConfig, tokenizer: PreTrainedTokenizerBase, *args: Any, **kwargs: Any) -> None:
            job = find_job(config)
            if job is None:
                super().__init__(config, tokenizer, *args, **kwargs)
            else:
                self._hyrea_reward = job.reward_function(tokenizer)

        def compute_reward(self, data: DataProto, *args: Any, **kwargs: Any) -> RewardsAndParts:
            if self._hyrea_reward is None:
                return super().compute_reward(data, *args, **kwargs)
            return _compute_rewards(self._hyrea_reward, data)

    return HyReaRewardManager


def _compute_rewards(reward_function: RewardFunction, data: DataProto) -> RewardsAndParts:
    """Puts each response's reward on its last token, as EasyR1 does."""
    padded = data.batch["responses"]
    lengths = data.batch["response_mask"].sum(-1)
    responses = [row[:length] for row, length in zip(padded.tolist(), lengths.tolist(), strict=True)]
    parts_by_row = reward_function.compute_batch(responses, data.non_tensor_batch["ground_truth"])
    parts = {name: [row[name] for row in parts_by_row] for name in parts_by_row[0]}
    rewards = torch.zeros(padded.shape)
    rewards[torch.arange(len(padded)), lengths - 1] = torch.tensor(parts["overall"])
    return rewards, parts
