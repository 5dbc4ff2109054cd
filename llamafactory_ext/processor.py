"""Tokenizes each row once, as stock SFT does, and notes which of its token ranges are steps that may go latent."""

from __future__ import annotations

import copy
import hashlib
import inspect
import sys
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from llamafactory.data.processor import SupervisedDatasetProcessor

from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.cold_start.protection import replaceable_steps
from hyrea_plugins.cold_start.selection import TokenRange
from hyrea_plugins.cold_start.splitters import load_splitter, splitter_source
from hyrea_plugins.cold_start.steps import token_bounds
from hyrea_plugins.data.left_out import LeftOutRows
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import has_marker
from hyrea_plugins.method.thinking import find_thinking
from hyrea_plugins.reward.answers import box_final_answer

from .logs import logger

if TYPE_CHECKING:
    from datasets import Dataset
    from llamafactory.data import Template
    from llamafactory.hparams import DataArguments
    from transformers import PreTrainedTokenizerBase, ProcessorMixin

_INTEGERS = pa.list_(pa.int32())
_SCHEMA = pa.schema(
    {
        "input_ids": _INTEGERS,
        "labels": _INTEGERS,
        "steps": pa.list_(_INTEGERS),
        "solution": _INTEGERS,
        "left_out_cause": pa.string(),  # null in a row that is used
        "left_out_question": pa.string(),
    }
)
_QUOTED_CHARACTERS = 60  # of a user's text, in a message


class _LeftOut(Exception):
    """A row cannot be used. The text completes "rows that ..."."""


@dataclass
class StepProcessor(SupervisedDatasetProcessor):
    """Its output does not depend on the stage, or on any `hyrea:` option but the splitter and the thinking tags."""

    template: Template
    tokenizer: PreTrainedTokenizerBase
    processor: ProcessorMixin | None
    data_args: DataArguments
    splitter: str | None = None
    thinking_tags: tuple[str, ...] | None = None
    code_hash: str = ""  # `datasets` caches its output by these fields, so an edit to the code must change one

    @classmethod
    def from_stock(cls, stock: SupervisedDatasetProcessor, options: ColdStartOptions) -> StepProcessor:
        used_code = (cls, box_final_answer, find_thinking, replaceable_steps, token_bounds)
        sources = [Path(inspect.getfile(definition)).read_bytes() for definition in used_code]
        code_hash = hashlib.sha256(b"".join([*sources, splitter_source(options.splitter)])).hexdigest()
        return cls(
            stock.template,
            stock.tokenizer,
            stock.processor,
            stock.data_args,
            options.splitter,
            options.thinking_tags,
            code_hash,
        )

    def preprocess_dataset(self, examples: dict[str, list[Any]]) -> pa.Table:
        """A row that cannot be used keeps its place, with the cause, until `drop_left_out_rows` has counted it."""
        uncut_args = copy.copy(self.data_args)
        uncut_args.cutoff_len = sys.maxsize
        uncut_processor = replace(self, data_args=uncut_args)
        rows = []
        for values in zip(*examples.values(), strict=True):
            example = dict(zip(examples, values, strict=True))
            try:
                rows.append(self._encode_row(example, uncut_processor))
            except _LeftOut as cause:
                question = str(example["_prompt"][-1]["content"]) if example["_prompt"] else ""
                rows.append({"left_out_cause": str(cause), "left_out_question": question[:_QUOTED_CHARACTERS]})
        return pa.Table.from_pylist(rows, _SCHEMA)

    def print_data_example(self, example: dict[str, Any]) -> None:
        if example["left_out_cause"] is None:
            super().print_data_example(example)

    def _encode_row(self, example: dict[str, Any], uncut_processor: StepProcessor) -> dict[str, object]:
        _check_example(example)
        (response,) = example["_response"]
        solution = box_final_answer(response["content"])
        input_ids, labels = uncut_processor._encode_data_example(
            prompt=example["_prompt"],
            response=[{**response, "content": solution}],
            system=example["_system"],
            tools=example["_tools"],
            images=[],
            videos=[],
            audios=[],
        )
        if len(input_ids) > self.data_args.cutoff_len:
            raise _LeftOut(f"are longer than cutoff_len ({self.data_args.cutoff_len})")

        steps = load_splitter(self.splitter)(solution)
        bounds = self._find_step_bounds(solution, steps, input_ids)
        solution_range: TokenRange = (bounds[0], bounds[-1])
        step_ranges = replaceable_steps(steps, list(pairwise(bounds)), self.thinking_tags)
        return {"input_ids": input_ids, "labels": labels, "steps": step_ranges, "solution": solution_range}

    def _find_step_bounds(self, solution: str, steps: list[str], input_ids: list[int]) -> list[int]:
        """Where each step starts in `input_ids`, and then where the last one ends."""
        # LLaMA-Factory tokenizes a turn's slots one by one, so the solution's slot gives the same ids by itself.
        slots = self.template.format_assistant.apply(content=solution)
        slot_text = next((slot for slot in slots if isinstance(slot, str) and solution in slot), "")
        encoded = self.tokenizer(slot_text, add_special_tokens=False, return_offsets_mapping=True)
        slot_start = _find_last(encoded["input_ids"], input_ids)
        if slot_start is None:
            raise HyReaError(
                f"This `template` rewrites the answer {solution[:_QUOTED_CHARACTERS]!r}, so its steps cannot be found. "
                "For traces in <think> tags, set `enable_thinking: true`."
            )
        token_starts = [start for start, _ in encoded["offset_mapping"]]
        return [slot_start + bound for bound in token_bounds(steps, token_starts, slot_text.index(solution))]


def drop_left_out_rows(dataset: Dataset, name: str) -> Dataset:
    """Drops the rows that `StepProcessor` could not use, and says so in one message."""
    causes = dataset.data.column("left_out_cause").to_pylist()
    questions = dataset.data.column("left_out_question").to_pylist()
    left_out = LeftOutRows(name)
    kept_rows = []
    for row, (cause, question) in enumerate(zip(causes, questions, strict=True)):
        if cause is None:
            kept_rows.append(row)
        else:
            left_out.add(cause, repr(question))
    message = left_out.report(total_rows=len(dataset))
    if message is None:
        return dataset
    logger.warning_rank0(message)
    return dataset.select(kept_rows, keep_in_memory=True)


def _check_example(example: dict[str, Any]) -> None:
    """`example` is in LLaMA-Factory's own layout, where `_prompt` holds every turn but the last."""
    if len(example["_prompt"]) % 2 != 1 or len(example["_response"]) != 1:
        raise _LeftOut("do not end in a question and one text answer")
    if example["_images"] or example["_videos"] or example["_audios"]:
        raise _LeftOut("are not text only")
    texts = [message["content"] for message in (*example["_prompt"], *example["_response"])]
    if not all(isinstance(text, str) and text.strip() for text in texts):
        raise _LeftOut("have an empty question or answer")
    if any(map(has_marker, [*texts, example["_system"] or ""])):
        raise _LeftOut("contain a marker's text")


def _find_last(part: list[int], ids: list[int]) -> int | None:
    """Where `part` last occurs in `ids`. The very start does not count, since the prompt comes first."""
    if not part:
        return None
    for start in range(len(ids) - len(part), 0, -1):
        if ids[start : start + len(part)] == part:
            return start
    return None
