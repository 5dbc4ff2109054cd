"""Tokenises each row once, as stock SFT does, and notes which token ranges are steps that may go latent."""

import copy
import hashlib
import inspect
import sys
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
from llamafactory.data.processor import SupervisedDatasetProcessor

from hyrea_plugins.cold_start.curriculum import TokenRange
from hyrea_plugins.cold_start.splitters import load_splitter, splitter_source
from hyrea_plugins.cold_start.steps import THINK_TAGS, token_bounds
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import has_marker
from hyrea_plugins.reward.answers import box_final_answer, last_box

_INTEGERS = pa.list_(pa.int32())
_SCHEMA = pa.schema(
    {
        "input_ids": _INTEGERS,
        "labels": _INTEGERS,
        "steps": pa.list_(_INTEGERS),
        "solution": _INTEGERS,
        "left_out": pa.string(),
    }
)


class _LeftOut(Exception):
    """Its text completes "rows that ..."."""


@dataclass
class StepProcessor(SupervisedDatasetProcessor):
    """The output does not depend on the stage, or on any `hyrea:` option but the splitter."""

    template: Any
    tokenizer: Any
    processor: Any
    data_args: Any
    splitter: str | None = None
    code: str = ""  # `datasets` caches by these fields, so this one stands for the code

    @classmethod
    def like(cls, plain: SupervisedDatasetProcessor, splitter: str | None) -> "StepProcessor":
        own = (Path(inspect.getfile(each)).read_bytes() for each in (cls, last_box, token_bounds))
        code = hashlib.sha256(b"".join([*own, splitter_source(splitter)])).hexdigest()
        return cls(plain.template, plain.tokenizer, plain.processor, plain.data_args, splitter, code)

    def preprocess_dataset(self, examples: dict[str, list[Any]]) -> pa.Table:
        """A row that cannot be used keeps its place, with the cause in `left_out`, for the trainer to count."""
        uncut = copy.copy(self.data_args)
        uncut.cutoff_len = sys.maxsize
        stock = replace(self, data_args=uncut)
        rows = []
        for values in zip(*examples.values(), strict=True):
            example = dict(zip(examples, values, strict=True))
            try:
                row = {**self._encode(stock, example), "left_out": ""}
            except _LeftOut as cause:
                question = str(example["_prompt"][-1]["content"]) if example["_prompt"] else ""
                row = {"left_out": f"{cause}\n{question[:60]}"}
            rows.append(row)
        return pa.Table.from_pylist(rows, _SCHEMA)

    def print_data_example(self, example: dict[str, Any]) -> None:
        if not example["left_out"]:
            super().print_data_example(example)

    def _encode(self, stock: "StepProcessor", example: dict[str, Any]) -> dict[str, Any]:
        prompt, response, system = example["_prompt"], example["_response"], example["_system"]
        if len(prompt) % 2 != 1 or len(response) != 1:
            raise _LeftOut("do not end in a question and one text answer")
        if example["_images"] or example["_videos"] or example["_audios"]:
            raise _LeftOut("are not text only")
        texts = [message["content"] for message in (*prompt, *response)]
        if not all(isinstance(text, str) and text.strip() for text in texts):
            raise _LeftOut("have an empty question or answer")
        if any(map(has_marker, [*texts, system or ""])):
            raise _LeftOut("contain a marker's text")

        solution = box_final_answer(texts[-1])
        answer = [{**response[0], "content": solution}]
        input_ids, labels = stock._encode_data_example(prompt, answer, system, example["_tools"], [], [], [])
        if len(input_ids) > self.data_args.cutoff_len:
            raise _LeftOut(f"are longer than cutoff_len ({self.data_args.cutoff_len})")
        steps, whole = self._locate_steps(solution, input_ids)
        return {"input_ids": input_ids, "labels": labels, "steps": steps, "solution": whole}

    def _locate_steps(self, solution: str, input_ids: list[int]) -> tuple[list[TokenRange], TokenRange]:
        slots = self.template.format_assistant.apply(content=solution)
        text = next((slot for slot in slots if isinstance(slot, str) and solution in slot), "")
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        ids = encoded["input_ids"]
        starts = range(len(input_ids) - len(ids), 0, -1)
        start = next((at for at in starts if ids and input_ids[at : at + len(ids)] == ids), None)
        if start is None:
            raise HyReaError(
                f"This `template` rewrites the answer {solution[:60]!r}, so its steps cannot be found. For traces in "
                "<think> tags, set `enable_thinking: true`."
            )

        steps = load_splitter(self.splitter)(solution)
        bounds = token_bounds(steps, [first for first, _ in encoded["offset_mapping"]], text.index(solution))
        box = last_box(solution)
        answer_at = box[0] if box else len(solution) - 1
        ranges = [
            (start + first, start + last)
            for step, end, (first, last) in zip(steps, accumulate(map(len, steps)), pairwise(bounds), strict=True)
            if first < last and not any(tag in step for tag in THINK_TAGS) and not end - len(step) <= answer_at < end
        ]
        return ranges, (start + bounds[0], start + bounds[-1])
