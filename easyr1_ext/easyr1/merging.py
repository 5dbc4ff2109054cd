"""Names the real cause when OmegaConf rejects `hyrea:`, which it does if EasyR1's `PPOConfig` has moved."""

import functools
from collections.abc import Callable
from typing import Any

from omegaconf.errors import ConfigKeyError

from hyrea_plugins.hook import require


def merge(original: Callable[..., object]) -> Callable[..., object]:
    """Wraps `OmegaConf.merge`, with which EasyR1 reads a recipe."""

    @functools.wraps(original)
    def merge_configs(*args: Any, **kwargs: Any) -> object:
        try:
            return original(*args, **kwargs)
        except ConfigKeyError as error:
            if error.full_key == "hyrea":
                require("easyr1")
            raise

    return merge_configs
