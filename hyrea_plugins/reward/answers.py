"""Finds the final answer in a text, and writes it in the one format that the model learns."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from .notation import DASHES

MAX_ANSWER_LENGTH = 4000  # characters

_BOX_COMMAND = re.compile(r"\\(?:boxed|fbox)(?![A-Za-z])\s*")
_BRACE_OR_ESCAPE = re.compile(r"\\.|[{}]", re.DOTALL)  # an escape is matched so that \{ is not taken for a brace
_UNBRACED_CONTENT = re.compile(r"-?\d+(?:\.\d+)?|\w")  # the 4.5 of \boxed 4.5, or the x of \boxed x

_GSM8K_PREFIX = "####"
_METAMATH_PREFIX = "The answer is:"
_ANSWER_LINE = re.compile(
    rf"""
      {re.escape(_GSM8K_PREFIX)} [ \t]*
      (?P<number> [{DASHES}-]? \$? [\d.] [\d,./]* )    # only a number, since `#### Step 2` is a Markdown heading
    | {re.escape(_METAMATH_PREFIX)} [ \t]*
      (?P<text> \S.* )
    """,
    re.VERBOSE,
)
_CALCULATOR_NOTE = re.compile(r"<<[^<>=\n]*=[^<>\n]*>>")  # GSM8K's <<2*3=6>>

_NO_ANSWER = re.compile(
    rf"""
      (?: \\text | \\mathrm | [\s${{}}.,?{DASHES}-] )*    # nothing but markup and punctuation
    | nan | null | \#?n/a | <na>                          # what a table has in a cell with no value
    | \# [a-z/0]+ [!?]                                    # a spreadsheet's error, such as #DIV/0!
    """,
    re.VERBOSE | re.IGNORECASE,
)
_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}")  # but not a LaTeX command
_SENTENCE_BREAK = re.compile(r"[.!?]\s+[A-Z][a-z]")
# A gold with more words than this is prose: a solution that never gives its answer.
_MAX_WORDS = 20
_MAX_WORDS_WITH_SENTENCE_BREAK = 3


class Box(NamedTuple):
    """Where the content of a `\\boxed{}` starts and ends in a text."""

    start: int
    end: int


def last_box(text: str) -> Box | None:
    """Finds the last `\\boxed{}`. Returns None if there is none, or if it is never closed."""
    commands = list(_BOX_COMMAND.finditer(text))
    if not commands:
        return None
    start = commands[-1].end()
    if not text.startswith("{", start):
        content = _UNBRACED_CONTENT.match(text, start)
        return Box(content.start(), content.end()) if content else None
    depth = 0
    for match in _BRACE_OR_ESCAPE.finditer(text, start):
        if match[0] == "{":
            depth += 1
        elif match[0] == "}":
            depth -= 1
            if depth == 0:
                return Box(start + 1, match.start())
    return None


def boxed_answer(text: str) -> str | None:
    """Returns the content of the last `\\boxed{}`, or None if that box is missing, unclosed or empty."""
    box = last_box(text)
    if box is None:
        return None
    return text[box.start : box.end].strip() or None


def box_final_answer(solution: str) -> str:
    """Rewrites a closing `#### 7` or `The answer is: 7` as a boxed answer, and drops GSM8K's calculator notes.

    Any other solution stays as it is.
    """
    body, answer = _split_off_answer(solution.rstrip())
    if answer is None:
        return solution
    body, _ = _split_off_answer(body)  # MetaMathQA writes both forms
    body = _CALCULATOR_NOTE.sub("", body)
    answer = boxed_answer(answer) or answer.removesuffix(".").replace(r"\$", "").replace("$", "")
    return f"{body}\nThe answer is \\boxed{{{answer}}}.".lstrip("\n")


def gold_answer(gold: object) -> str:
    """Returns the answer in a dataset's answer column, which may hold a number, a list or a whole solution.

    The result is empty if there is no answer, or if no response could be graded against it.
    """
    if hasattr(gold, "tolist"):  # a NumPy array or scalar
        gold = gold.tolist()
    if isinstance(gold, list | tuple):
        answers = [gold_answer(item) for item in gold]
        return ", ".join(answers) if all(answers) else ""
    if gold is None or isinstance(gold, Mapping | bytes):
        return ""
    answer = box_final_answer(str(gold).strip())
    if _BOX_COMMAND.search(answer):
        answer = boxed_answer(answer) or ""
    return answer if _is_readable(answer) else ""


def _split_off_answer(text: str) -> tuple[str, str | None]:
    """Returns the text before a closing `#### 7` or `The answer is: 7`, and the answer, or None if it has neither."""
    line_start = text.rfind("\n") + 1
    answer_start = max(text.rfind(_METAMATH_PREFIX, line_start), text.rfind(_GSM8K_PREFIX, line_start))
    if answer_start < 0:
        return text, None
    match = _ANSWER_LINE.fullmatch(text, answer_start)
    if match is None:
        return text, None
    return text[:answer_start].rstrip(), match["number"] or match["text"]


def _is_readable(answer: str) -> bool:
    if len(answer) > MAX_ANSWER_LENGTH or "\N{REPLACEMENT CHARACTER}" in answer or _NO_ANSWER.fullmatch(answer):
        return False
    braces = _BRACE_OR_ESCAPE.findall(answer)
    if braces.count("{") != braces.count("}"):
        return False
    max_words = _MAX_WORDS_WITH_SENTENCE_BREAK if _SENTENCE_BREAK.search(answer) else _MAX_WORDS
    return len(_WORD.findall(answer)) <= max_words
