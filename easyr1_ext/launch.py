"""What both trainers do for a HyRea job on the driver, before any worker starts."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, PretrainedConfig

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import Spec, find_spec
from hyrea_plugins.reward.pool import GraderProcess
from hyrea_plugins.utils.frameworks import check_version

from .cluster import check_nodes_when_ray_starts
from .job import GrpoJob
from .options import GrpoOptions

# The options that act only on HyRea's own reward, and those that act only on a recipe's.
_HYREA_REWARD_OPTIONS = ["accuracy_weight", "format_weight", "require_box", "grader", "grader_seconds"]
_RECIPE_REWARD_OPTIONS = ["accuracy_key", "full_score"]


def read_model_spec(model_path: str | None, *, is_hyrea_recipe: bool) -> Spec | None:
    """The starting model's markers, or None for a stock job: an ordinary model under a recipe with no `hyrea:`.

    A HyRea recipe with an ordinary model is refused, and so is the reverse.
    """
    try:
        config, _ = PretrainedConfig.get_config_dict(Path(model_path or "").expanduser())
    except (OSError, ValueError) as error:
        if not is_hyrea_recipe:
            return None  # the trainer may have other ways to find the model
        raise HyReaError(f"Cannot read the model {model_path!r}. Has the cold start written it?") from error
    spec = find_spec(config)
    if is_hyrea_recipe and spec is None:
        raise HyReaError(f"{model_path} has no config.json with a `hyrea` key. GRPO starts from a cold start's output.")
    if not is_hyrea_recipe and spec is not None:
        raise HyReaError(
            f"{model_path} is a HyRea checkpoint, but the recipe has no `hyrea:` options, so the actor would not see "
            "the rollouts' latents. Start from one of the HyRea recipes."
        )
    return spec


def preflight(job: GrpoJob, conflicts: Iterable[str]) -> None:
    """Stops the job if its recipe has conflicts, or if vLLM's version, the grader or a Ray node fails its check.

    Each conflict is a message that says what is wrong and what to do. All of them are reported at once.
    """
    bullets = "".join(f"\n- {conflict}" for conflict in [*conflicts, *_option_conflicts(job)])
    if bullets:
        raise HyReaError(f"HyRea cannot run this recipe:{bullets}")
    check_version("vllm")
    if not job.uses_recipe_reward:
        GraderProcess(job.options.grader, job.options.grader_seconds).check()
    check_nodes_when_ray_starts()


def _option_conflicts(job: GrpoJob) -> Iterator[str]:
    """The `hyrea:` options that are set, although the reward in use would not read them."""
    if job.uses_recipe_reward:
        names = _HYREA_REWARD_OPTIONS
        cause = "the recipe's own reward function or data_source scores the responses"
    else:
        names = _RECIPE_REWARD_OPTIONS
        cause = "the recipe has no reward function of its own"
    defaults = GrpoOptions()
    for name in names:
        if getattr(job.options, name) != getattr(defaults, name):
            yield f"hyrea.{name} would be ignored, since {cause}. Remove it."


def shared_conflicts(temperature: float, model_path: str, tokenizer_path: str | None) -> Iterator[str]:
    """The conflicts that a recipe can have under either trainer."""
    if temperature <= 0:
        yield "The rollout's temperature must be above 0, or a group's responses would all be the same."
    if tokenizer_path not in (None, model_path):
        yield "The model's own tokenizer holds the markers and the training prompt. Remove tokenizer_path."


def template_conflicts(
    setting: str, model_path: str, trust_remote_code: bool, template_options: Mapping[str, Any]
) -> Iterator[str]:
    """Refuses a `setting` that changes the prompt. `template_options` is what it passes to `apply_chat_template`."""
    tokenizer = AutoTokenizer.from_pretrained(Path(model_path).expanduser(), trust_remote_code=trust_remote_code)
    messages = [{"role": "user", "content": "What is 1 + 1?"}]
    render = functools.partial(tokenizer.apply_chat_template, messages, add_generation_prompt=True, tokenize=False)
    saved_prompt = render()
    new_prompt = render(**template_options)
    if new_prompt != saved_prompt:
        yield (
            f"{setting} would ask in other words than the cold start did, and than evaluation and serving will: "
            f"{new_prompt!r:.300} in place of {saved_prompt!r:.300}. Remove it, or run the cold start with that prompt."
        )


def absolute_if_local(source: str) -> str:
    """Makes the path of a local model or dataset absolute, since Ray workers have another working directory.

    A name on the hub is returned as it is. A dataset may be named as `path@split`.
    """
    without_split = source.partition("@")[0]
    if source and any(Path(name).expanduser().exists() for name in (source, without_split)):
        return str(Path(source).expanduser().absolute())
    return source


def absolute_sources(sources: str | Sequence[str] | None) -> str | list[str] | None:
    """`absolute_if_local` for a setting that may also be a list, or null."""
    if sources is None:
        return None
    if isinstance(sources, str):
        return absolute_if_local(sources)
    return [absolute_if_local(source) for source in sources]
