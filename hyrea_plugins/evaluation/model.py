"""The model under evaluation, as far as it can be known without loading its weights."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformers import AutoConfig, AutoTokenizer

from ..errors import HyReaError
from ..method.spec import find_spec
from ..method.thinking import KNOWN_TAGS, check_user_tags, find_thinking, tag_texts, tags_left_open
from ..utils.fingerprint import weights_fingerprint
from ..utils.stop_tokens import read_stop_ids

if TYPE_CHECKING:
    from transformers import PretrainedConfig, PreTrainedTokenizerBase

RECIPES_SYSTEM_MESSAGE = "Reason step by step, and put your final answer in \\boxed{}."
_UNLIMITED_CONTEXT = 1 << 30


class EvaluatedModel:
    """A model's config and tokenizer, and the way that it is asked. An engine loads the weights.

    With no `system_message`, a HyRea checkpoint is asked with the one that its chat template has saved. A plain model
    gets that of the cold-start recipes if the grader `wants_box`, and otherwise only what its template adds.
    `thinking_tags` is an opening and a closing tag besides the known ones.
    """

    def __init__(
        self,
        name: str,
        system_message: str | None = None,
        thinking_tags: Sequence[str] | None = None,
        wants_box: bool = True,
    ) -> None:
        check_user_tags(thinking_tags)
        self.thinking_tags = thinking_tags
        folder = Path(name).expanduser()
        self.name = str(folder) if folder.is_dir() else name
        _refuse_unmerged_adapter(self.name, folder)
        self.config, self.tokenizer = _load_config_and_tokenizer(self.name, folder)
        if not self.tokenizer.chat_template:
            raise HyReaError(f"{self.name} has no chat template, so there is no telling how to ask it.")
        self.spec = find_spec(self.config)
        if system_message is None and self.spec is None and wants_box:
            system_message = RECIPES_SYSTEM_MESSAGE
        self.system_message = system_message
        text_config = self.config.get_text_config()
        self.context_length: int = getattr(text_config, "max_position_embeddings", None) or _UNLIMITED_CONTEXT

    def encode_prompts(self, questions: list[str]) -> list[list[int]]:
        """Each question's token ids in the chat template. Refuses a question that leaves no room for a response."""
        system = [{"role": "system", "content": self.system_message}] if self.system_message else []
        chats = [[*system, {"role": "user", "content": question}] for question in questions]
        texts = self.tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
        prompts = self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        for question, prompt_ids in zip(questions, prompts, strict=True):
            if len(prompt_ids) >= self.context_length:
                raise HyReaError(
                    f"The question {question[:60]!r} takes {len(prompt_ids)} tokens, "
                    f"but {self.name} holds {self.context_length}."
                )
        return prompts

    def decode(self, token_ids: list[int]) -> str:
        """The text with its markers and other special tokens."""
        return self.tokenizer.decode(token_ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def response_limit(self, prompt_ids: list[int], max_tokens: int) -> int:
        """`max_tokens`, or fewer if the model's context ends sooner."""
        return min(max_tokens, self.context_length - len(prompt_ids))

    def has_ended(self, response_ids: list[int]) -> bool:
        """Whether the model ended the response itself, rather than being cut off."""
        return response_ids[-1] in self.stop_ids

    def count_switches(self, response_ids: list[int]) -> int:
        """The paper's #Switch, which is 0 for a plain model."""
        return self.spec.count_switches(response_ids) if self.spec else 0

    @cached_property
    def thinks(self) -> bool:
        """Whether the model is expected to think in tags before it answers.

        It is if its prompt opens the thinking, as R1's does, or if its template knows the tags, as Qwen3's does. It is
        not if its prompt ends with a closing tag, which is how templates turn thinking off.
        """
        (prompt_ids,) = self.encode_prompts(["?"])
        prompt = self.decode(prompt_ids).rstrip()
        if tags_left_open(prompt, self.thinking_tags):
            return True
        if prompt.endswith(tuple(tag_texts(self.thinking_tags))):
            return False
        template = self.tokenizer.get_chat_template()
        names_opening_tag = any(tags.opening in template for tags in KNOWN_TAGS)
        return bool(self.thinking_tags or names_opening_tag or find_thinking(template))  # which finds a closing one

    @cached_property
    def stop_ids(self) -> list[int]:
        """The tokens that end a response: those of the saved generation settings, and the tokenizer's."""
        return sorted({*read_stop_ids(self.name), self.tokenizer.eos_token_id} - {None})

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that decides the model's responses to given token ids, wherever its folder is. Runs store and hash it."""
        saved_config, _ = self.config.get_config_dict(self.name)
        public_config = {key: value for key, value in saved_config.items() if not key.startswith("_")}
        return {"weights": weights_fingerprint(self.name), "config": public_config, "stop_ids": self.stop_ids}


def _refuse_unmerged_adapter(name: str, folder: Path) -> None:
    if (folder / "adapter_config.json").exists():
        raise HyReaError(f"{name} is an adapter. Merge it into its model first, as `llamafactory-cli export` does.")
    if (folder / "lora_adapter").is_dir():
        raise HyReaError(f"{name} holds the weights from before GRPO. Merge its lora_adapter into them first.")


def _load_config_and_tokenizer(name: str, folder: Path) -> tuple[PretrainedConfig, PreTrainedTokenizerBase]:
    try:
        return AutoConfig.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        hint = "" if folder.is_dir() else f"There is no folder {folder.absolute()}, so it was taken for a hub id. "
        raise HyReaError(f"Cannot read the model {name}. {hint}{error}") from error
