"""What verl's trainer has no extension point for: the prepared problems, the earlier log, and a look at each batch."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from hyrea_plugins.errors import HyReaError

from ..audit import audit
from ..options import read_job
from ..problems import Problem, prepare_files
from ..resume import keep_log


def init_dataloader(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def init(trainer: Any) -> None:
        trainer.hyrea = job = read_job(trainer.config.get("hyrea"), trainer.config.actor_rollout_ref.model.path)
        if job:
            data = trainer.config.data
            data.train_files, data.val_files = prepare_files(data, job[0], _verl_row)
            data.prompt_key = "prompt"
            if "file" in trainer.config.trainer.logger:  # here, since this process is the one that opens the file
                keep_log(_file_log(trainer.config.trainer))
        stock(trainer)

    return init


def _file_log(settings: Any) -> Path:
    root = Path(os.environ.get("VERL_FILE_LOGGER_ROOT", ".")).expanduser()
    default = root / settings.project_name / f"{settings.experiment_name}.jsonl"
    return Path(os.environ.get("VERL_FILE_LOGGER_PATH", default))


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
        if trainer.hyrea is None:
            return stock(trainer, batch, metrics)
        import transfer_queue

        keys = [key for key, tag in zip(batch.keys, batch.tags, strict=True) if not tag.get("is_padding")]
        if missing := config.data.train_batch_size * config.actor_rollout_ref.rollout.n - len(keys):
            raise HyReaError(f"{missing} rollouts failed. The agent loop workers have logged why.")
        batch = stock(trainer, batch, metrics)

        tensors = ["rollout_log_probs", "old_log_probs", "responses", "response_mask"]
        data = transfer_queue.kv_batch_get(keys, batch.partition_id, select_fields=[*tensors, "extra_fields"])
        rollout, actor, responses, mask = (data[name].to_padded_tensor(0) for name in tensors)
        options, spec = trainer.hyrea
        top_p = config.actor_rollout_ref.rollout.top_p
        metrics.update(audit(rollout, actor, responses, mask, spec, options, top_p, trainer.global_steps))
        scores = [extra["reward_extra_info"] for extra in data.pop("extra_fields").tolist()]
        metrics.update({f"reward/{name}": fmean(score[name] for score in scores) for name in scores[0]})
        return batch

    return compute
