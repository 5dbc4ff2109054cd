"""What verl's trainer has no extension point for: the prepared problems, and a look at each batch."""

import functools
from collections.abc import Callable
from statistics import fmean
from typing import Any

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.options import parse_options
from hyrea_plugins.replay import log_prob_gap

from ..options import GrpoOptions
from ..problems import Problem, prepare_files


def init_dataloader(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def init(trainer: Any) -> None:
        if (section := trainer.config.get("hyrea")) is not None:
            data, options = trainer.config.data, parse_options(GrpoOptions, section)
            data.train_files, data.val_files = prepare_files(data, options.validation_rows, _verl_row)
            data.prompt_key = "prompt"
        stock(trainer)

    return init


def _verl_row(problem: Problem) -> dict[str, Any]:
    return {
        "data_source": "hyrea",
        "prompt": [{"role": "user", "content": problem.question}],
        "reward_model": {"style": "rule", "ground_truth": problem.gold},
    }


def compute_old_log_prob(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def compute(trainer: Any, batch: Any, metrics: dict[str, Any]) -> Any:
        config = trainer.config
        if config.get("hyrea") is None:
            return stock(trainer, batch, metrics)
        import transfer_queue

        keys = [key for key, tag in zip(batch.keys, batch.tags, strict=True) if not tag.get("is_padding")]
        if missing := config.data.train_batch_size * config.actor_rollout_ref.rollout.n - len(keys):
            raise HyReaError(f"{missing} rollouts failed. The agent loop workers have logged why.")
        batch = stock(trainer, batch, metrics)

        tensors = ["rollout_log_probs", "old_log_probs", "response_mask"]
        data = transfer_queue.kv_batch_get(keys, batch.partition_id, select_fields=[*tensors, "extra_fields"])
        metrics.update(log_prob_gap(*(data[name].values() for name in tensors)))
        scores = [extra["reward_extra_info"] for extra in data.pop("extra_fields").tolist()]
        metrics.update({f"reward/{name}": fmean(score[name] for score in scores) for name in scores[0]})
        return batch

    return compute
