"""The `hyrea:` section of a GRPO recipe, and whether recipe and model belong together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from transformers import PretrainedConfig

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import Spec, find_spec
from hyrea_plugins.reward.function import RewardOptions
from hyrea_plugins.utils.recipe_options import parse_options
from hyrea_plugins.utils.user_functions import with_absolute_path


@dataclass(frozen=True)
class GrpoOptions(RewardOptions):
    validation_rows: int = 256
    max_log_prob_gap: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validation_rows < 1:
            raise HyReaError("hyrea.validation_rows must be at least 1: both trainers need a validation set.")


def read_job(section: Mapping[str, Any] | None, model_path: str | None) -> tuple[GrpoOptions, Spec] | None:
    """None for a stock job: a recipe with no `hyrea:` section, and an ordinary model."""
    try:
        config, _ = PretrainedConfig.get_config_dict(Path(model_path or "").expanduser())
    except (OSError, ValueError) as error:
        if section is None:
            return None  # the trainer may have other ways to find it
        raise HyReaError(f"Cannot read the model {model_path!r}. Has the cold start written it?") from error
    spec = find_spec(config)
    if section is None and spec is not None:
        raise HyReaError(
            f"{model_path} is a HyRea checkpoint, but the recipe has no `hyrea:` options, so the actor would not see "
            "the rollouts' latents. Start from one of the HyRea recipes."
        )
    if section is None:
        return None
    if spec is None:
        raise HyReaError(f"{model_path} has no config.json with a `hyrea` key. GRPO starts from a cold start's output.")
    options = parse_options(GrpoOptions, section)
    return replace(options, grader=options.grader and with_absolute_path(options.grader)), spec
