"""Tokenizes each row once, and notes which of its token ranges are steps that may go latent."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from llamafactory.data import Role
from llamafactory.data.processor import SupervisedDatasetProcessor

from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.cold_start.protection import replaceable_steps
from hyrea_plugins.cold_start.splitters import load_splitter, splitter_source
from hyrea_plugins.cold_start.steps import token_bounds
from hyrea_plugins.cold_start.targets import IGNORE_INDEX
from hyrea_plugins.method.spec import has_marker
from hyrea_plugins.reward.answers import box_final_answer, boxed_answer

from .chat_template import TemplateRefusal
from .code_hash import code_hash
from .responses import UnusableRow

if TYPE_CHECKING:
    from llamafactory.hparams import DataArguments
    from transformers import PreTrainedTokenizerBase, ProcessorMixin

    from .template import TokenizerTemplate

Example = dict[str, Any]  # a row in LLaMA-Factory's layout, where `_prompt` holds every turn but the last

_INTEGERS = pa.list_(pa.int32())
_SCHEMA = pa.schema(
    {
        "input_ids": _INTEGERS,
        "labels": _INTEGERS,
        "steps": pa.list_(_INTEGERS),
        "solution": _INTEGERS,
        "has_empty_thinking": pa.bool_(),
        "left_out_cause": pa.string(),  # null in a row that is used
        "left_out_question": pa.string(),
        "left_out_length": pa.int32(),  # in tokens, if that is the cause
    }
)
_QUOTED_CHARACTERS = 60  # of a user's text, in a message
_MATH = re.compile(r"-?[\d,]*\.?\d+(/\d+)?|.*\\[a-z]+\{.*")  # a number, or LaTeX such as \frac{1}{2}


@dataclass
class StepProcessor(SupervisedDatasetProcessor):
    """Its output does not depend on the stage, or on any `hyrea:` option but the splitter and the thinking tags."""

    template: TokenizerTemplate
    tokenizer: PreTrainedTokenizerBase
    processor: ProcessorMixin | None
    data_args: DataArguments
    splitter: str | None = None
    code_hash: str = ""

    @classmethod
    def from_stock(cls, stock: SupervisedDatasetProcessor, options: ColdStartOptions) -> StepProcessor:
        sources = code_hash(splitter_source(options.splitter))
        return cls(stock.template, stock.tokenizer, stock.processor, stock.data_args, options.splitter, sources)

    def preprocess_dataset(self, examples: dict[str, list[Any]]) -> pa.Table:
        """A row that cannot be used keeps its place, with the cause, until `drop_left_out_rows` has counted it."""
        rows = []
        for values in zip(*examples.values(), strict=True):
            example = dict(zip(examples, values, strict=True))
            try:
                rows.append(self._encode_row(example))
            except UnusableRow as error:
                rows.append(_left_out(example, error.cause))
            except TemplateRefusal as error:
                rows.append(_left_out(example, f"the chat template refuses ({error.__cause__})"))
        return pa.Table.from_pylist(rows, _SCHEMA)

    def print_data_example(self, example: Example) -> None:
        if example["left_out_cause"] is None:
            super().print_data_example(example)

    def _encode_row(self, example: Example) -> dict[str, object]:
        _check_example(example)
        last_turn = {"role": Role.ASSISTANT.value, "content": self._final_response(example)}
        turns = [*example["_prompt"], last_turn]
        chat = self.template.encode_chat(self.tokenizer, turns, example["_system"], example["_tools"])
        input_ids = [token for segment in chat.segments for token in segment]
        if len(input_ids) > self.data_args.cutoff_len:
            return _left_out(example, f"are longer than cutoff_len ({self.data_args.cutoff_len})", len(input_ids))

        lead, solution, thinking_tags = chat.response
        steps = load_splitter(self.splitter)(solution)
        response_start = len(input_ids) - len(chat.segments[-1])
        bounds = [response_start + bound for bound in token_bounds(steps, chat.token_starts, len(lead))]
        layout = self.template.response_format.thinking
        return {
            "input_ids": input_ids,
            "labels": self._make_labels(chat.segments),
            "steps": replaceable_steps(steps, list(pairwise(bounds)), thinking_tags),
            "solution": (bounds[0], bounds[-1]),
            "has_empty_thinking": layout is not None and layout.tags.closing in lead,
        }

    def _final_response(self, example: Example) -> str:
        """A closing `#### 7` or `The answer is: 7` is boxed if the prompt asks for a box, or if the answer is math."""
        content = example["_response"][0]["content"]
        boxed = box_final_answer(content)
        if boxed == content:
            return content
        instructions = (example["_system"] or self.template.saved_system) + example["_prompt"][-1]["content"]
        return boxed if "boxed" in instructions or _MATH.fullmatch(boxed_answer(boxed) or "") else content

    def _make_labels(self, segments: list[list[int]]) -> list[int]:
        labels = []
        for index, segment in enumerate(segments):
            if index % 2 == 0:
                is_learned = self.data_args.train_on_prompt
            else:
                is_learned = index == len(segments) - 1 or not self.data_args.mask_history
            labels += segment if is_learned else [IGNORE_INDEX] * len(segment)
        return labels


def _left_out(example: Example, cause: str, length: int | None = None) -> dict[str, object]:
    question = str(example["_prompt"][-1]["content"]) if example["_prompt"] else ""
    return {"left_out_cause": cause, "left_out_question": question[:_QUOTED_CHARACTERS], "left_out_length": length}


def _check_example(example: Example) -> None:
    if len(example["_prompt"]) % 2 != 1 or len(example["_response"]) != 1:
        raise UnusableRow("do not end in a question and one text answer")
    if example["_response"][0]["role"] == Role.FUNCTION:
        raise UnusableRow("end in a function call")
    if example["_images"] or example["_videos"] or example["_audios"]:
        raise UnusableRow("are not text only")
    texts = [message["content"] for message in (*example["_prompt"], *example["_response"])]
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise UnusableRow("have an empty question or answer")
    if any(map(has_marker, [*texts, example["_system"] or "", str(example["_tools"])])):
        raise UnusableRow("contain a marker's text")
