"""What verl's trainer has no extension point for: the prepared problems, the earlier log, and each batch's audit."""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from hyrea_plugins.errors import HyReaError

from ..audit import Rollouts, audit
from ..job import GrpoJob, find_job
from ..problems import Row, prepare_files
from ..resume import keep_log
from .config import start_job
from .reward_settings import has_verls_layout

if TYPE_CHECKING:
    from omegaconf import DictConfig
    from transfer_queue import KVBatchMeta
    from verl.trainer.ppo.v1.trainer_base import PPOTrainer

_NUMBER_TYPES = (int, float, np.number, np.bool_, torch.Tensor)  # verl logs its overlong penalty as a tensor


def init_dataloader(original: Callable[..., None]) -> Callable[..., None]:
    """Wraps `PPOTrainer._init_dataloader`, which runs in the trainer's process before any worker starts."""

    @functools.wraps(original)
    def init(trainer: PPOTrainer, *args: Any, **kwargs: Any) -> None:
        config = trainer.config
        job = find_job(config)
        if job is None:  # a stock job, or a launch that did not go through our `validate_config`
            job = start_job(config)
        if job is not None:
            _prepare_data(config, job)
            if "file" in config.trainer.logger:  # here, since this process is the one that opens the file
                keep_log(_file_logger_path(config.trainer))
        original(trainer, *args, **kwargs)

    return init


def _prepare_data(config: DictConfig, job: GrpoJob) -> None:
    data = config.data
    if has_verls_layout(config):
        print("HyRea: there is no data.answer_key, so verl reads and scores the data itself, and none is held out.")
        return
    data.train_files, data.val_files = prepare_files(data, job, _lay_out, with_columns=job.uses_recipe_reward)
    data.prompt_key = "prompt"


def _lay_out(row: Row) -> dict[str, object]:
    return {
        "data_source": str(row.columns.get("data_source") or "hyrea"),
        "prompt": [{"role": "user", "content": row.question}],
        "reward_model": {"style": "rule", "ground_truth": row.gold},
    }


def _file_logger_path(trainer_config: DictConfig) -> Path:
    """The file that verl's `FileLogger` will write. Asking the logger itself would empty the file."""
    root = Path(os.environ.get("VERL_FILE_LOGGER_ROOT", ".")).expanduser()
    default = root / trainer_config.project_name / f"{trainer_config.experiment_name}.jsonl"
    return Path(os.environ.get("VERL_FILE_LOGGER_PATH", default))


def compute_old_log_prob(original: Callable[..., KVBatchMeta]) -> Callable[..., KVBatchMeta]:
    """Wraps `PPOTrainer._compute_old_log_prob`, the first point at which a batch has the actor's log-probabilities."""

    @functools.wraps(original)
    def compute(
        trainer: PPOTrainer, batch: KVBatchMeta, metrics: dict[str, object], *args: Any, **kwargs: Any
    ) -> KVBatchMeta:
        job = find_job(trainer.config)
        if job is None:
            return original(trainer, batch, metrics, *args, **kwargs)
        keys = _rollout_keys(batch, trainer.config)
        batch = original(trainer, batch, metrics, *args, **kwargs)
        metrics.update(_audit_batch(job, keys, batch.partition_id, trainer.global_steps))
        return batch

    return compute


def _rollout_keys(batch: KVBatchMeta, config: DictConfig) -> list[str]:
    """The keys of the batch's rows, less its padding. Raises if a rollout is missing, where verl would train on."""
    keys = [key for key, tag in zip(batch.keys, batch.tags, strict=True) if not tag.get("is_padding")]
    expected = config.data.train_batch_size * config.actor_rollout_ref.rollout.n
    if len(keys) != expected:
        raise HyReaError(f"{expected - len(keys)} rollouts failed. The agent loop workers have logged why.")
    return keys


def _audit_batch(job: GrpoJob, keys: list[str], partition_id: str, step: int) -> dict[str, float]:
    """Audits these rows of verl's transfer queue. Returns the audit's metrics, and the mean of each reward part."""
    import transfer_queue

    data = transfer_queue.kv_batch_get(keys, partition_id, select_fields=[*Rollouts._fields, "extra_fields"])
    rollouts = Rollouts(**{name: data[name].to_padded_tensor(0) for name in Rollouts._fields})
    metrics = audit(job, rollouts, step)
    parts_by_row = [extra_fields["reward_extra_info"] for extra_fields in data.pop("extra_fields").tolist()]
    return metrics | _mean_parts(parts_by_row)


def _mean_parts(parts_by_row: list[dict[str, Any]]) -> dict[str, float]:
    """A recipe's own reward function may also return text, and other entries for other rows."""
    values_by_name = defaultdict(list)
    for parts in parts_by_row:
        for name, value in parts.items():
            if isinstance(value, _NUMBER_TYPES) and np.ndim(value) == 0:
                values_by_name[name].append(float(value))
    return {f"reward/{name}": fmean(values) for name, values in values_by_name.items()}
