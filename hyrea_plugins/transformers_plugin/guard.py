"""Stops an engine that would decode a HyRea checkpoint with no feedback, when it reads the checkpoint's config.

Every vLLM reads it through transformers, so this holds whatever has moved in vLLM itself.
"""

import functools
import inspect
import traceback
from collections.abc import Callable
from types import MethodType
from typing import Any

from ..errors import HyReaError
from ..hook import install, require_rows
from ..utils.frameworks import check_version


def guard_config(original: MethodType) -> object:
    """Wraps the class method `PretrainedConfig.get_config_dict`."""

    @functools.wraps(original)
    def get_config_dict(cls: type, /, *args: Any, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        config, unused_kwargs = original.__func__(cls, *args, **kwargs)
        if config.get("hyrea") is not None:
            _check_calling_engine()
        return config, unused_kwargs

    return classmethod(get_config_dict)


def _check_calling_engine() -> None:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())]
    packages = {module.partition(".")[0] for module in modules}
    if "sglang" in packages:
        raise HyReaError("SGLang cannot feed a HyRea checkpoint its latents. Use vLLM or transformers.")
    if "vllm" in packages:
        require_vllm_front_end()


def require_vllm_front_end() -> None:
    """Checks vLLM's version, and all its rows but those of the model runners.

    vLLM's front end has no other use for a runner. Importing one takes up to seconds, and loads kernel libraries that
    may start CUDA before the workers are forked.
    """
    from ..patches import rows_of
    from ..patches.vllm import RUNNER_ROWS

    check_version("vllm")
    runner_rows = {row for rows in RUNNER_ROWS.values() for row in rows}
    require_rows("vllm", [row for row in rows_of("vllm") if row not in runner_rows])


def require_vllm_runner(runner_module: str) -> None:
    """Checks the rows of the model runner that a worker has created."""
    from ..patches.vllm import RUNNER_ROWS

    require_rows("vllm", RUNNER_ROWS[runner_module])


class HookOnUnpickle(str):
    """A string that travels in vLLM's config to the engine's other processes.

    A process that lacks this package cannot unpickle it. Any other installs the hook, and checks its own vLLM.
    """

    def __reduce__(self) -> tuple[Callable[[], "HookOnUnpickle"], tuple[()]]:
        return _unpickle, ()


def _unpickle() -> HookOnUnpickle:
    install()
    check_version("vllm")
    return HookOnUnpickle("hyrea")
