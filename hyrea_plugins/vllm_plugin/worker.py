"""Gives a worker's model runner hidden-state feedback, before the model loads."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

from ..errors import HyReaError
from ..transformers_plugin.guard import require_vllm_runner
from . import compat, recorder, runner_v1, runner_v2
from .feedback import SET_CONTROL, Feedback
from .spec import engine_spec

if TYPE_CHECKING:
    from vllm.v1.worker.gpu_worker import Worker
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    from ..method.spec import Spec

_EXTEND_RUNNER = {compat.RUNNER_V1: runner_v1.extend_runner, compat.RUNNER_V2: runner_v2.extend_runner}


def init_device(original: Callable[..., None]) -> Callable[..., None]:
    """Wraps `WorkerWrapperBase.init_device`, which creates the model runner of any kind of worker."""

    @functools.wraps(original)
    def with_feedback(wrapper: WorkerWrapperBase) -> None:
        original(wrapper)
        spec = engine_spec(wrapper.worker.vllm_config)
        if spec is not None:
            _add_feedback(wrapper.worker, spec)

    return with_feedback


def _add_feedback(worker: Worker, spec: Spec) -> None:
    runner = worker.model_runner
    runner_module = identify_runner(type(runner))
    require_vllm_runner(runner_module)
    if worker.vllm_config.speculative_config and runner_module != compat.installed_release().draft_runner:
        raise HyReaError(
            "This vLLM serves a HyRea checkpoint with speculative decoding only on model runner V1. "
            "Set VLLM_USE_V2_MODEL_RUNNER=0."
        )

    # The model is not loaded yet, so our buffers are outside the memory pools that sleep mode empties.
    feedback = Feedback(spec, worker.vllm_config, runner.device)
    _EXTEND_RUNNER[runner_module](runner, feedback)

    # `collective_rpc` reaches these by name.
    setattr(worker, SET_CONTROL, feedback.set_control)
    setattr(worker, recorder.START_RECORDING, feedback.recorder.start)
    setattr(worker, recorder.TAKE_LATENTS, feedback.recorder.take)


def identify_runner(runner_class: type) -> str:
    """Returns `compat.RUNNER_V1` or `compat.RUNNER_V2`, whichever the class is or derives from.

    Any other runner is refused, since it may never call the methods that we override.
    """
    if runner_class.__module__.startswith("vllm."):
        for base in runner_class.__mro__:
            if base.__name__ == "GPUModelRunner" and base.__module__ in _EXTEND_RUNNER:
                return base.__module__
    raise HyReaError(f"A HyRea checkpoint needs one of vLLM's GPU model runners, not {runner_class.__qualname__}.")
