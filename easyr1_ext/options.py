"""The `hyrea:` section of a GRPO recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.reward.function import RewardOptions
from hyrea_plugins.utils.recipe_options import parse_options
from hyrea_plugins.utils.user_functions import with_absolute_path


@dataclass(frozen=True)
class GrpoOptions(RewardOptions):
    """The reward's options, and those of the run around it. docs/grpo.md explains them."""

    validation_rows: int = 256
    max_log_prob_gap: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.validation_rows < 1:
            raise HyReaError("hyrea.validation_rows must be at least 1: both trainers need a validation set.")


def read_options(section: Mapping[str, Any] | None) -> GrpoOptions:
    """Parses the section. A grader's file gets an absolute path, since Ray workers have another working directory."""
    options = parse_options(GrpoOptions, section)
    if not options.grader:
        return options
    return replace(options, grader=with_absolute_path(options.grader))
