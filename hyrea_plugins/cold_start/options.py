"""The `hyrea:` section of a cold start's recipe. docs/cold-start.md explains each option."""

from dataclasses import dataclass

from ..errors import HyReaError

MAX_COUNT = 1000  # of latents in a span, and of stages
SELECTIONS = ("entropy", "random", "first")


@dataclass(frozen=True)
class ColdStartOptions:
    latents_per_span: int = 1  # the paper's c
    max_replaced_steps: int = 10  # the paper's S
    max_replaced_share: float = 0.6
    selection: str = "entropy"
    merge_adjacent: bool = True
    data_growth: float = 0.1
    switch_weight: float = 4.0
    readout_weight: float = 0.0
    splitter: str | None = None
    two_pass: bool | None = None
    gather_share: float = 0.5

    def __post_init__(self) -> None:
        if self.latents_per_span < 1:
            raise HyReaError("hyrea.latents_per_span must be at least 1.")
        for name in ("latents_per_span", "max_replaced_steps"):
            if getattr(self, name) > MAX_COUNT:
                raise HyReaError(f"hyrea.{name} may be at most {MAX_COUNT}, got {getattr(self, name)}.")
        for name in ("max_replaced_share", "data_growth", "gather_share"):
            if getattr(self, name) > 1:
                raise HyReaError(f"hyrea.{name} is a share, from 0 to 1; got {getattr(self, name)}.")
        if self.selection not in SELECTIONS:
            raise HyReaError(f"hyrea.selection must be one of {', '.join(SELECTIONS)}, got {self.selection!r}.")

    @property
    def last_stage(self) -> int:
        """Stage s replaces up to s steps, and the first stage is 0."""
        return self.max_replaced_steps

    @property
    def needs_entropies(self) -> bool:
        return self.max_replaced_steps > 0 and self.selection == "entropy"

    def latents_at(self, stage: int) -> int:
        """The number of latents in a span at that stage. Only Coconut's one span grows from stage to stage."""
        if self.selection == "first":
            return self.latents_per_span * max(1, stage)
        return self.latents_per_span
