"""The markers, and the `hyrea` key that describes them in a checkpoint's config.json."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from itertools import pairwise
from typing import Any

from ..errors import HyReaError

START, LATENT, END = MARKERS = ("<start-latent>", "<latent>", "<end-latent>")
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Spec:
    """A span is `start_id`, then `latents_per_span` times `latent_id`, then `end_id`."""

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
        return [self.start_id, *[self.latent_id] * self.latents_per_span, self.end_id]

    def is_sampled(self, token_ids: Any) -> Any:
        """Whether the model chose a response token, for an id or a tensor of ids. The others were forced."""
        return (token_ids != self.latent_id) & (token_ids != self.end_id)

    def count_switches(self, token_ids: Sequence[int]) -> int:
        """The paper's #Switch: spans with no text between them count once."""
        pairs = pairwise([None, *token_ids])
        return sum(token == self.start_id and before != self.end_id for before, token in pairs)

    def to_key(self) -> dict[str, int]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}


def find_spec(config: Any) -> Spec | None:
    """Reads a transformers config, or the dict of a config.json. None means an ordinary model."""
    key = config.get("hyrea") if isinstance(config, Mapping) else getattr(config, "hyrea", None)
    if key is None:
        return None
    names = [field.name for field in fields(Spec)]
    version = key.get("format_version") if isinstance(key, Mapping) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise HyReaError(f"This checkpoint has HyRea format {version}, which needs a newer hyrea-plugins. Upgrade it.")
    if version != FORMAT_VERSION or not all(name in key for name in names):
        raise HyReaError(f"The `hyrea` key in config.json needs format_version, {', '.join(names)}; it is {key!r}.")
    return Spec(**{name: key[name] for name in names})


def require_spec(config: Any) -> Spec:
    spec = find_spec(config)
    if spec is None:
        raise HyReaError("This model has no `hyrea` key in its config. Use a cold start's output, or call add_markers.")
    return spec


def has_marker(text: str) -> bool:
    return any(marker in text for marker in MARKERS)
