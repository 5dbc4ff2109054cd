"""Keeps what LLaMA-Factory's dataset converters would lose: a message's reasoning, and a row's own system message."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from llamafactory.data.converter import AlpacaDatasetConverter, DatasetConverter, OpenAIDatasetConverter

from hyrea_plugins.data.tables import match_column_name
from hyrea_plugins.method.thinking import find_thinking

from .code_hash import code_hash
from .responses import REASONING_FIELDS, USUAL_LAYOUT

SourceRow = Mapping[str, Any]  # with whatever columns the user's file has

_REASONING_COLUMN = "reasoning_content"  # a column with one of the other names could hold anything
_COLUMN_ROLES = ("prompt", "query", "response", "history", "messages", "system", "tools")


@dataclass
class ReasoningConverter:
    """Moves reasoning into the text of its answer, inside `<think>` tags, and then runs the stock converter."""

    stock: DatasetConverter
    code_hash: str = field(default_factory=code_hash)

    def __call__(self, example: SourceRow) -> dict[str, object]:
        columns = self.stock.dataset_attr
        row = self._with_expected_names(example)
        if isinstance(self.stock, AlpacaDatasetConverter):
            if columns.response in row:
                row[columns.response] = _with_reasoning(row[columns.response], row.get(_REASONING_COLUMN))
        elif isinstance(row.get(columns.messages), list):
            row[columns.messages] = [self._convert_message(message) for message in row[columns.messages]]
        converted = self.stock(row)
        if isinstance(self.stock, OpenAIDatasetConverter):  # which adds "detailed thinking off" to the system message
            converted["_system"] = self._own_system(row)
        return converted

    def _with_expected_names(self, example: SourceRow) -> dict[str, Any]:
        """A column counts also if its name differs from that in dataset_info.json only in case or in spaces."""
        row = dict(example)
        for role in _COLUMN_ROLES:
            expected = getattr(self.stock.dataset_attr, role)
            actual = expected and match_column_name(expected, list(example))
            if actual:
                row[expected] = example[actual]
        return row

    def _convert_message(self, message: SourceRow) -> SourceRow:
        content_tag = self.stock.dataset_attr.content_tag
        reasoning = next((message[name] for name in REASONING_FIELDS if message.get(name)), None)
        return {**message, content_tag: _with_reasoning(message[content_tag], reasoning)}

    def _own_system(self, row: SourceRow) -> str:
        columns = self.stock.dataset_attr
        messages = row[columns.messages]
        if messages and messages[0][columns.role_tag] == columns.system_tag:
            return messages[0][columns.content_tag] or ""
        return row.get(columns.system) or ""


def _with_reasoning(content: object, reasoning: object) -> object:
    """Content that has thinking of its own stays as it is, and so does one that the processor will leave out."""
    if not isinstance(content, str) or not isinstance(reasoning, str) or not content.strip() or not reasoning.strip():
        return content
    opening, closing = USUAL_LAYOUT.tags
    thinking = find_thinking(content)
    if thinking is not None and thinking.is_closed and not content[: thinking.start].removesuffix(opening).strip():
        return content
    reasoning = reasoning.strip().removeprefix(opening).removesuffix(closing).strip()
    return USUAL_LAYOUT.opening + reasoning + USUAL_LAYOUT.closing + content
