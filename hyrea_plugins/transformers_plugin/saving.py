"""Makes a HyRea checkpoint stop where it learned to, read alike in transformers 4.57 and 5, and name this package."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..method.spec import LATENT

if TYPE_CHECKING:
    from transformers import PretrainedConfig, PreTrainedModel, PreTrainedTokenizerBase, Trainer

NOTICE = """
## This model needs hyrea-plugins

It reasons partly in hidden states: the input at each `<latent>` token is the hidden state before it. Install the Python
package `hyrea-plugins` wherever it runs, and vLLM and transformers decode it so, with no flags. Without that package,
and in any other engine, it loads with no error and gives wrong answers.
"""


def has_markers(tokenizer: PreTrainedTokenizerBase) -> bool:
    return hasattr(tokenizer, "get_added_vocab") and LATENT in tokenizer.get_added_vocab()


def stop_tokens(model: PreTrainedModel) -> list[int]:
    """The ids at which `generate` and vLLM stop."""
    saved = model.generation_config.eos_token_id
    return [saved] if isinstance(saved, int) else list(saved or ())


def add_stop_tokens(model: PreTrainedModel, token_ids: Sequence[int]) -> None:
    """Makes the model stop at these too. A base model does not stop at the token that ends its template's turns."""
    old_ids = stop_tokens(model)
    new_ids = [token_id for token_id in token_ids if token_id not in old_ids]
    if new_ids:
        model.generation_config.eos_token_id = new_ids + old_ids
        model.config.eos_token_id = new_ids[0]


def add_notice_on_save(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the config's `save_pretrained`, so that a HyRea checkpoint's model card has `NOTICE`."""

    @functools.wraps(original)
    def save_pretrained(config: PretrainedConfig, save_directory: str | Path, *args: Any, **kwargs: Any) -> Any:
        result = original(config, save_directory, *args, **kwargs)
        if getattr(config, "hyrea", None) is not None:
            _append_notice(save_directory)
        return result

    return save_pretrained


def add_notice_to_trainer_card(original: Callable[..., None]) -> Callable[..., None]:
    """Wraps `Trainer.create_model_card`, which overwrites the model card, so that `NOTICE` is put back."""

    @functools.wraps(original)
    def create_model_card(trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        original(trainer, *args, **kwargs)
        config = getattr(trainer.model, "config", None)
        if getattr(config, "hyrea", None) and trainer.is_world_process_zero():
            _append_notice(trainer.args.output_dir)

    return create_model_card


def portable_config(original: Callable[..., str]) -> Callable[..., str]:
    """Wraps the config's `to_json_string`, so that a HyRea model's RoPE settings also have transformers 4.57's names.

    That version does not read `rope_parameters`, and silently takes 10,000 for a missing `rope_theta`.
    """

    @functools.wraps(original)
    def to_json_string(config: PretrainedConfig, *args: Any, **kwargs: Any) -> str:
        text = original(config, *args, **kwargs)
        if getattr(config, "hyrea", None) is None:
            return text
        settings = json.loads(text)
        rope_parameters = settings.get("rope_parameters")
        if rope_parameters:
            rope_scaling = dict(rope_parameters)
            settings["rope_theta"] = rope_scaling.pop("rope_theta")
            if rope_scaling.get("rope_type", "default") != "default":
                settings["rope_scaling"] = rope_scaling
        return json.dumps(settings, indent=2, sort_keys=True) + "\n"

    return to_json_string


def portable_tokenizer(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the tokenizer's `save_pretrained`, so that transformers 4.57 can load a tokenizer that has the markers.

    That version fails on a list in `extra_special_tokens`, and has another name for the generic tokenizer class.
    """

    @functools.wraps(original)
    def save_pretrained(
        tokenizer: PreTrainedTokenizerBase, save_directory: str | Path, *args: Any, **kwargs: Any
    ) -> Any:
        saved_files = original(tokenizer, save_directory, *args, **kwargs)
        config_path = Path(save_directory, "tokenizer_config.json")
        if config_path.is_file() and has_markers(tokenizer):
            _rewrite_tokenizer_config(config_path)
        return saved_files

    return save_pretrained


def _append_notice(folder: str | Path) -> None:
    """Adds `NOTICE` to the folder's model card, once. The card is created if there is none."""
    with Path(folder, "README.md").open("a+b") as card:
        card.seek(0)
        if b"needs hyrea-plugins" not in card.read():
            card.write(NOTICE.encode())


def _rewrite_tokenizer_config(path: Path) -> None:
    settings = json.loads(path.read_text(encoding="utf-8"))
    if isinstance(settings.get("extra_special_tokens"), list):
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    if settings.get("tokenizer_class") == "TokenizersBackend":
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    path.write_text(json.dumps(settings, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
