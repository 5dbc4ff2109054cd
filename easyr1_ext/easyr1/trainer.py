"""EasyR1's trainer, which here audits the whole batch before each update."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..audit import Rollouts, audit
from ..job import GrpoJob, find_job

if TYPE_CHECKING:
    from verl.protocol import DataProto
    from verl.trainer.ray_trainer import RayPPOTrainer


def trainer_class(base: Any) -> type:
    """Subclasses `RayPPOTrainer`."""

    class HyReaTrainer(base):
        def init_workers(self, *args: Any, **kwargs: Any) -> None:
            super().init_workers(*args, **kwargs)
            job = find_job(self.config)
            if job is not None:
                _audit_before_updates(self, job)

    return HyReaTrainer


def _audit_before_updates(trainer: RayPPOTrainer, job: GrpoJob) -> None:
    """Wraps the worker group's `update_actor`, since the training loop is one method with no hook in it."""
    worker_group = trainer.actor_rollout_ref_wg
    original = worker_group.update_actor

    def update_actor(data: DataProto) -> DataProto:
        rollouts = Rollouts(**{name: data.batch[name] for name in Rollouts._fields})
        metrics = audit(job, rollouts, trainer.global_step)
        output = original(data)
        output.non_tensor_batch.update({name: np.array([value]) for name, value in metrics.items()})
        return output

    worker_group.update_actor = update_actor
