"""EasyR1's trainer, with the whole batch audited before each update."""

from typing import Any

import numpy as np

from ..audit import audit
from .rollout import LOG_PROBS


def trainer_class(stock: Any) -> type:
    class HyReaTrainer(stock):
        def init_workers(self) -> None:
            super().init_workers()
            if not hasattr(self.config.worker.reward, "hyrea"):
                return
            options, spec, _ = self.config.worker.reward.hyrea
            workers, top_p = self.actor_rollout_ref_wg, self.config.worker.rollout.top_p
            update = workers.update_actor

            def audited(data: Any) -> Any:
                tensors = (data.batch[name] for name in (LOG_PROBS, "old_log_probs", "responses", "response_mask"))
                figures = audit(*tensors, spec, options, top_p, self.global_step)  # type: ignore[call-arg]
                output = update(data)
                output.non_tensor_batch.update({name: np.array([value]) for name, value in figures.items()})
                return output

            workers.update_actor = audited

    return HyReaTrainer
