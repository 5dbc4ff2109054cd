"""The three marker tokens, and the `hyrea` key that describes them in a checkpoint's config.json."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import pairwise
from typing import TYPE_CHECKING, Any, overload

from ..errors import HyReaError

if TYPE_CHECKING:
    import torch
    from peft import PeftConfig
    from transformers import PretrainedConfig

START = "<start-latent>"
LATENT = "<latent>"
END = "<end-latent>"
MARKERS = (START, LATENT, END)

FORMAT_VERSION = 1
ADAPTER_FORMAT_VERSION = 2  # the same fields, and `stop_ids`


@dataclass(frozen=True)
class Spec:
    """A model's marker ids, and the length of its spans.

    A span is `start_id`, then `latents_per_span` times `latent_id`, then `end_id`. The paper writes it as [Latent], and
    calls `latents_per_span` c.
    """

    start_id: int
    latent_id: int
    end_id: int
    latents_per_span: int = 1

    def __post_init__(self) -> None:
        if any(type(value) is not int or value < 0 for value in asdict(self).values()):
            raise HyReaError(f"Marker ids and latents_per_span must be whole numbers, got {self}.")
        if len(set(self.marker_ids)) < len(MARKERS):
            raise HyReaError(f"The three markers need three different ids, got {self}.")
        if self.latents_per_span < 1:
            raise HyReaError("latents_per_span must be at least 1.")

    @property
    def marker_ids(self) -> tuple[int, int, int]:
        return self.start_id, self.latent_id, self.end_id

    @property
    def span(self) -> list[int]:
        """The token ids of one whole span."""
        latents = [self.latent_id] * self.latents_per_span
        return [self.start_id, *latents, self.end_id]

    @overload
    def is_sampled(self, token_ids: int) -> bool: ...
    @overload
    def is_sampled(self, token_ids: torch.Tensor) -> torch.Tensor: ...
    def is_sampled(self, token_ids: int | torch.Tensor) -> bool | torch.Tensor:
        """Whether the model chose a response token, for an id or a tensor of ids. The others were forced."""
        return (token_ids != self.latent_id) & (token_ids != self.end_id)

    def count_switches(self, token_ids: Sequence[int]) -> int:
        """Returns the paper's #Switch: the number of spans, where those with no text between them count once."""
        pairs = pairwise([None, *token_ids])
        return sum(token == self.start_id and previous != self.end_id for previous, token in pairs)

    def to_key(self) -> dict[str, int]:
        """Returns the value of the `hyrea` key, which `find_spec` reads."""
        return {"format_version": FORMAT_VERSION, **asdict(self)}


def find_spec(config: PretrainedConfig | PeftConfig | Mapping[str, Any]) -> Spec | None:
    """Reads the spec from a model's or an adapter's config, or from its parsed JSON. None means an ordinary model."""
    key = config.get("hyrea") if isinstance(config, Mapping) else getattr(config, "hyrea", None)
    if key is None:
        return None
    field_names = [field.name for field in fields(Spec)]
    version = key.get("format_version") if isinstance(key, Mapping) else None
    if isinstance(version, int) and version > ADAPTER_FORMAT_VERSION:
        raise HyReaError(f"This checkpoint has HyRea format {version}, which needs a newer hyrea-plugins. Upgrade it.")
    if version not in (FORMAT_VERSION, ADAPTER_FORMAT_VERSION) or not all(name in key for name in field_names):
        needed = ", ".join(["format_version", *field_names])
        raise HyReaError(f"The `hyrea` key in config.json needs {needed}; it is {key!r}.")
    return Spec(**{name: key[name] for name in field_names})


def require_spec(config: PretrainedConfig | Mapping[str, Any]) -> Spec:
    """Like `find_spec`, but refuses an ordinary model."""
    spec = find_spec(config)
    if spec is None:
        raise HyReaError("This model has no `hyrea` key in its config. Use a cold start's output, or call add_markers.")
    return spec


def has_marker(text: str) -> bool:
    return any(marker in text for marker in MARKERS)
