"""The model under evaluation, as far as it can be known without loading its weights."""

from functools import cached_property
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from ..errors import HyReaError
from ..method.spec import find_spec
from ..utils.fingerprint import weights_fingerprint

SYSTEM = "Reason step by step, and put your final answer in \\boxed{}."


class EvaluatedModel:
    def __init__(self, name: str, system: str | None = None) -> None:
        """By default a HyRea checkpoint is asked with its saved system message, and a plain model with the recipes'."""
        folder = Path(name).expanduser()
        self.name = name = str(folder) if folder.is_dir() else name
        if (folder / "adapter_config.json").exists():
            raise HyReaError(f"{name} is an adapter. Merge it into its model first, as `llamafactory-cli export` does.")
        if (folder / "lora_adapter").is_dir():
            raise HyReaError(f"{name} holds the weights from before GRPO. Merge its lora_adapter into them first.")
        try:
            self.config, self.tokenizer = AutoConfig.from_pretrained(name), AutoTokenizer.from_pretrained(name)
        except (OSError, ValueError) as error:
            where = "" if folder.is_dir() else f"There is no folder {folder.absolute()}, so it was taken for a hub id. "
            raise HyReaError(f"Cannot read the model {name}. {where}{error}") from error
        if not self.tokenizer.chat_template:
            raise HyReaError(f"{name} has no chat template, so there is no telling how to ask it.")
        self.spec = find_spec(self.config)
        self.system = SYSTEM if system is None and self.spec is None else system
        self.context: int = getattr(self.config, "max_position_embeddings", None) or 1 << 30

    def prompts(self, questions: list[str]) -> list[list[int]]:
        system = [{"role": "system", "content": self.system}] if self.system else []
        chats = [[*system, {"role": "user", "content": question}] for question in questions]
        texts = self.tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
        prompts = self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        for question, prompt in zip(questions, prompts, strict=True):
            if len(prompt) >= self.context:
                raise HyReaError(
                    f"The question {question[:60]!r} takes {len(prompt)} tokens, but {self.name} holds {self.context}."
                )
        return prompts

    def decode(self, ids: list[int], with_markers: bool = True) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=not with_markers, clean_up_tokenization_spaces=False)

    @cached_property
    def stop_ids(self) -> list[int]:
        try:
            saved = GenerationConfig.from_pretrained(self.name).eos_token_id
        except OSError:
            saved = self.config.eos_token_id
        return sorted({*(saved if isinstance(saved, list) else [saved]), self.tokenizer.eos_token_id} - {None})

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides its responses to given token ids, wherever its folder is."""
        config, _ = self.config.get_config_dict(self.name)
        settings = {name: value for name, value in config.items() if not name.startswith("_")}
        return {"weights": weights_fingerprint(self.name), "config": settings, "stop_ids": self.stop_ids}
