"""What both trainers do for a HyRea job on the driver, before any worker starts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.hook import require
from hyrea_plugins.reward.pool import GraderProcess
from hyrea_plugins.utils.frameworks import check_version

from .cluster import check_nodes_when_ray_starts
from .options import GrpoOptions


def preflight(project: str, options: GrpoOptions, problems: Mapping[str, Any]) -> None:
    """Each key of `problems` says what is wrong and what to do, and counts if its value is true."""
    if found := [problem for problem, applies in problems.items() if applies]:
        raise HyReaError("HyRea cannot run this recipe:" + "".join(f"\n- {problem}" for problem in found))
    check_version("vllm")
    require(project)
    GraderProcess(options.grader, options.grader_seconds).check()
    check_nodes_when_ray_starts()


def absolute(source: Any) -> Any:
    """A model's or a dataset's name, or a list of them, for Ray workers that have another working directory."""
    if not isinstance(source, str):
        return source and [absolute(each) for each in source]
    is_local = source and any(Path(name).expanduser().exists() for name in (source, source.partition("@")[0]))
    return str(Path(source).expanduser().absolute()) if is_local else source


def shared_problems(estimator: str, temperature: float, model_path: str, tokenizer_path: str | None) -> dict[str, bool]:
    return {
        "algorithm.adv_estimator must be grpo or rloo: the others need a critic, a second rollout, or a reward at each "
        "token.": estimator not in ("grpo", "rloo"),
        "The rollout's temperature must be above 0, or a group's responses would all be the same.": temperature <= 0,
        "The model's own tokenizer holds the markers and the training prompt. Remove tokenizer_path.": (
            tokenizer_path not in (None, model_path)
        ),
    }
