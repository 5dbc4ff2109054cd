"""Makes a HyRea checkpoint that transformers 5 saves mean the same to transformers 4.57."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .spec import LATENT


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
