"""EasyR1's reward manager, with HyRea's reward, which needs token ids where EasyR1's reward functions get text."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ..job import find_job
from ..problems import read_sample

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase
    from verl.protocol import DataProto
    from verl.workers.reward import RewardConfig

    from hyrea_plugins.method.spec import Spec
    from hyrea_plugins.reward.function import RewardFunction

# The rewards, [rows, response length], and each logged part's value for each row.
RewardsAndParts = tuple[torch.Tensor, dict[str, list[Any]]]


def reward_manager_class(base: Any) -> type:
    """Subclasses `AutoRewardManager`."""

    class HyReaRewardManager(base):
        _hyrea_reward: RewardFunction | None = None
        _uses_recipe_reward = False

        def __init__(self, config: RewardConfig, tokenizer: PreTrainedTokenizerBase, *args: Any, **kwargs: Any) -> None:
            job = find_job(config)
            if job is None:
                super().__init__(config, tokenizer, *args, **kwargs)
                return
            self._hyrea_reward = job.reward_function(tokenizer)
            self._uses_recipe_reward = job.uses_recipe_reward
            if job.uses_recipe_reward:
                super().__init__(config, _DecoderWithoutMarkers(tokenizer, job.spec), *args, **kwargs)

        def compute_reward(self, data: DataProto, *args: Any, **kwargs: Any) -> RewardsAndParts:
            if self._hyrea_reward is None:
                return super().compute_reward(data, *args, **kwargs)
            if self._uses_recipe_reward:
                return _add_to_recipe_rewards(self._hyrea_reward, super().compute_reward, data)
            return _compute_rewards(self._hyrea_reward, data)

    return HyReaRewardManager


class _DecoderWithoutMarkers:
    """Stands in for the tokenizer, so that a recipe's function sees no markers even if it asks for special tokens."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, spec: Spec) -> None:
        self._tokenizer = tokenizer
        self._marker_ids = spec.marker_ids

    def decode(self, token_ids: torch.Tensor, **options: bool) -> str:
        kept = [token for token in token_ids.tolist() if token not in self._marker_ids]
        return self._tokenizer.decode(kept, **options)


def _compute_rewards(reward_function: RewardFunction, data: DataProto) -> RewardsAndParts:
    samples = []
    for index, (prompt_ids, response_ids) in enumerate(_unpadded_rows(data)):
        row = {name: column[index] for name, column in data.non_tensor_batch.items()}
        samples.append(read_sample(row, row["ground_truth"], prompt_ids, response_ids))
    return _as_easyr1_rewards(reward_function.compute_batch(samples), data)


def _add_to_recipe_rewards(
    reward_function: RewardFunction, stock_reward: Callable[[DataProto], RewardsAndParts], data: DataProto
) -> RewardsAndParts:
    """Lets EasyR1 call the recipe's function, batched or one by one, and adds HyRea's terms to each score."""
    scores, entries = stock_reward(_with_decoded_golds(data))
    in_every_row = {name: values for name, values in entries.items() if len(values) == len(data)}
    parts_by_row = []
    for index, (prompt_ids, response_ids) in enumerate(_unpadded_rows(data)):
        row_entries = {name: values[index] for name, values in in_every_row.items()}
        score = scores[index].sum().item()
        parts_by_row.append(reward_function.add_to_recipe_score(score, row_entries, response_ids, prompt_ids))
    rewards, parts = _as_easyr1_rewards(parts_by_row, data)
    return rewards, {**entries, **parts}


def _with_decoded_golds(data: DataProto) -> DataProto:
    """The prepared rows hold each answer cell as JSON."""
    cells = (json.loads(gold) for gold in data.non_tensor_batch["ground_truth"])
    columns = {**data.non_tensor_batch, "ground_truth": np.fromiter(cells, dtype=object)}
    return type(data)(data.batch, columns, data.meta_info)


def _unpadded_rows(data: DataProto) -> list[tuple[list[int], list[int]]]:
    """Each row's prompt and response."""
    prompts = data.batch["prompts"]
    prompt_masks = data.batch["attention_mask"][:, : prompts.shape[1]].bool()
    responses = data.batch["responses"]
    response_masks = data.batch["response_mask"].bool()
    return [
        (prompts[row][prompt_masks[row]].tolist(), responses[row][response_masks[row]].tolist())
        for row in range(len(data))
    ]


def _as_easyr1_rewards(parts_by_row: Sequence[Mapping[str, Any]], data: DataProto) -> RewardsAndParts:
    """Puts each response's reward on its last token, as EasyR1 does."""
    parts = {name: [row[name] for row in parts_by_row] for name in parts_by_row[0]}
    lengths = data.batch["response_mask"].sum(-1)
    rewards = torch.zeros(data.batch["responses"].shape)
    rewards[torch.arange(len(data)), lengths - 1] = torch.tensor(parts["overall"])
    return rewards, parts
