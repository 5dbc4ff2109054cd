"""EasyR1's reward manager, scoring token ids with HyRea's reward."""

from typing import Any

import torch

from hyrea_plugins.reward.function import RewardFunction


def reward_manager_class(stock: Any) -> type:
    class HyReaRewardManager(stock):
        def __init__(self, config: Any, tokenizer: Any) -> None:
            self._scorer = None
            if hasattr(config, "hyrea"):
                options, spec, max_tokens = config.hyrea
                self._scorer = RewardFunction(tokenizer, spec, options, max_tokens)
            else:
                super().__init__(config, tokenizer)

        def compute_reward(self, data: Any) -> tuple[torch.Tensor, dict[str, list[float]]]:
            if self._scorer is None:
                return super().compute_reward(data)
            padded, lengths = data.batch["responses"], data.batch["response_mask"].sum(-1)
            responses = [row[:length] for row, length in zip(padded.tolist(), lengths.tolist(), strict=True)]
            scores = self._scorer.compute_batch(responses, data.non_tensor_batch["ground_truth"])
            parts = {name: [score[name] for score in scores] for name in scores[0]}
            rewards = torch.zeros(padded.shape)
            rewards[torch.arange(len(padded)), lengths - 1] = torch.tensor(parts["overall"])
            return rewards, parts

    return HyReaRewardManager
