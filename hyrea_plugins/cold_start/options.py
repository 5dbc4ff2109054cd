"""The `hyrea:` section of a cold start's recipe. docs/cold-start.md explains each option."""

from dataclasses import dataclass

from ..errors import HyReaError
from ..method.thinking import check_user_tags

MAX_COUNT = 1000  # of latents in a span, and of stages
PAPER_STAGES = 10
SELECTIONS = ("entropy", "random", "first")


@dataclass(frozen=True)
class ColdStartOptions:
    latents_per_span: int = 1  # the paper's c
    max_replaced_steps: int | None = None  # the paper's S; by default 10, or with `share_stages` no limit
    max_replaced_share: float = 0.6
    share_stages: int | None = None
    selection: str = "entropy"
    merge_adjacent: bool = True
    data_growth: float = 0.1
    switch_weight: float = 4.0
    readout_weight: float = 0.0
    splitter: str | None = None
    thinking_tags: tuple[str, ...] | None = None
    two_pass: bool | None = None
    gather_share: float = 0.5

    def __post_init__(self) -> None:
        if self.max_replaced_steps is None and self.share_stages is None:
            object.__setattr__(self, "max_replaced_steps", PAPER_STAGES)  # the dataclass is frozen
        for name in ("latents_per_span", "share_stages"):
            if getattr(self, name) == 0:
                raise HyReaError(f"hyrea.{name} must be at least 1.")
        for name in ("latents_per_span", "max_replaced_steps", "share_stages"):
            if (getattr(self, name) or 0) > MAX_COUNT:
                raise HyReaError(f"hyrea.{name} may be at most {MAX_COUNT}, got {getattr(self, name)}.")
        for name in ("max_replaced_share", "data_growth", "gather_share"):
            if getattr(self, name) > 1:
                raise HyReaError(f"hyrea.{name} is a share, from 0 to 1; got {getattr(self, name)}.")
        if self.selection not in SELECTIONS:
            raise HyReaError(f"hyrea.selection must be one of {', '.join(SELECTIONS)}, got {self.selection!r}.")
        check_user_tags(self.thinking_tags)

    @property
    def last_stage(self) -> int:
        """The first stage is 0, and replaces nothing. If that is also the last, the run is plain SFT."""
        if self.max_replaced_steps == 0:
            return 0
        return self.share_stages or self.max_replaced_steps or 0

    @property
    def needs_entropies(self) -> bool:
        return self.last_stage > 0 and self.selection == "entropy"

    def describe_stage(self, stage: int) -> str:
        if self.share_stages is None:
            return f"up to {stage} steps replaced"
        return f"about {self.max_replaced_share * stage / self.share_stages:.0%} of the tokens replaced"

    def latents_at(self, stage: int) -> int:
        """The number of latents in a span at that stage. Only Coconut's one span grows from stage to stage."""
        if self.selection == "first":
            return self.latents_per_span * max(1, stage)
        return self.latents_per_span
