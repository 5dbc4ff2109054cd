"""Stops an engine that would decode a HyRea checkpoint with no feedback, when it reads the checkpoint's config.

Every vLLM does that through transformers, so this holds whatever has moved in vLLM itself.
"""

import functools
import traceback
from typing import Any

from ..errors import HyReaError
from ..hook import install, require
from ..utils.frameworks import check_version


def guard_config(stock: Any) -> Any:
    @functools.wraps(stock)
    def get_config_dict(cls: type, *args: Any, **kwargs: Any) -> Any:
        found = stock.__func__(cls, *args, **kwargs)
        if found[0].get("hyrea") is not None:
            callers = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in traceback.walk_stack(None)}
            if "sglang" in callers:
                raise HyReaError("SGLang cannot feed a HyRea checkpoint its latents. Use vLLM or transformers.")
            if "vllm" in callers:
                require_vllm()
        return found

    return classmethod(get_config_dict)


def require_vllm() -> None:
    check_version("vllm")
    require("vllm")


class Ticket(str):
    """Travels in vLLM's config. A process that lacks this package cannot unpickle it, and any other gets the hook."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, ()


def _arrive() -> Ticket:
    install()
    check_version("vllm")
    return Ticket("hyrea")
