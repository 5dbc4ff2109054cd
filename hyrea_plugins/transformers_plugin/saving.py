"""Makes a saved HyRea checkpoint mean the same to transformers 4.57 and 5, and say what it needs."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..method.spec import LATENT

NOTICE = """
## This model needs hyrea-plugins

It reasons partly in hidden states: the input at each `<latent>` token is the hidden state before it. Install the Python
package `hyrea-plugins` wherever it runs, and vLLM and transformers decode it so, with no flags. Without that package,
and in any other engine, it loads with no error and gives wrong answers.
"""


def _add_notice(folder: str | Path) -> None:
    """To the model card, which is made if there is none."""
    with Path(folder, "README.md").open("a+b") as card:
        card.seek(0)
        if b"needs hyrea-plugins" not in card.read():
            card.write(NOTICE.encode())


def with_model_card(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def save_pretrained(config: Any, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        result = stock(config, save_directory, *args, **kwargs)
        if getattr(config, "hyrea", None) is not None:
            _add_notice(save_directory)
        return result

    return save_pretrained


def trainers_model_card(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def create_model_card(trainer: Any, *args: Any, **kwargs: Any) -> None:
        stock(trainer, *args, **kwargs)
        if getattr(getattr(trainer.model, "config", None), "hyrea", None) and trainer.is_world_process_zero():
            _add_notice(trainer.args.output_dir)

    return create_model_card


def portable_config(stock: Callable[..., Any]) -> Callable[..., Any]:
    """4.57 does not read `rope_parameters`, and silently takes 10,000 for a missing `rope_theta`."""

    @functools.wraps(stock)
    def to_json_string(config: Any, *args: Any, **kwargs: Any) -> str:
        text = stock(config, *args, **kwargs)
        if getattr(config, "hyrea", None) is None:
            return text
        saved = json.loads(text)
        if rope := saved.get("rope_parameters"):
            scaling = {name: value for name, value in rope.items() if name != "rope_theta"}
            saved["rope_theta"] = rope["rope_theta"]
            if scaling.get("rope_type", "default") != "default":
                saved["rope_scaling"] = scaling
        return json.dumps(saved, indent=2, sort_keys=True) + "\n"

    return to_json_string


def portable_tokenizer(stock: Callable[..., Any]) -> Callable[..., Any]:
    """4.57 fails on a list in `extra_special_tokens`, and has another name for the generic tokenizer class."""

    @functools.wraps(stock)
    def save_pretrained(tokenizer: Any, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        files = stock(tokenizer, save_directory, *args, **kwargs)
        path = Path(save_directory, "tokenizer_config.json")
        if path.is_file() and LATENT in getattr(tokenizer, "get_added_vocab", dict)():
            saved = json.loads(path.read_text(encoding="utf-8"))
            if isinstance(saved.get("extra_special_tokens"), list):
                saved["additional_special_tokens"] = saved.pop("extra_special_tokens")
            if saved.get("tokenizer_class") == "TokenizersBackend":
                saved["tokenizer_class"] = "PreTrainedTokenizerFast"
            path.write_text(json.dumps(saved, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        return files

    return save_pretrained
