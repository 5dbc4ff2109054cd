"""Finds the final answer in a text, and writes it in the one format that the model learns."""

import re
from collections.abc import Mapping
from typing import Any

from .notation import DASHES

MAX_ANSWER_LENGTH = 4000  # characters
_BOX = re.compile(r"\\(?:boxed|fbox)(?![A-Za-z])\s*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_UNBRACED = re.compile(r"-?\d+(?:\.\d+)?|\w")
# `#### Step 2` is a Markdown heading, so GSM8K's marker counts only before a number.
_ANSWER_LINE = re.compile(rf"(?:####[ \t]*(?P<number>[{DASHES}-]?\$?[\d.][\d,./]*)|The answer is:[ \t]*(?P<any>\S.*))")
_CALCULATOR_NOTE = re.compile(r"<<[^<>=\n]*=[^<>\n]*>>")
# Bare markup, and what tables and spreadsheets write in a cell that has no value.
_NO_ANSWER = re.compile(rf"(?i)(?:\\text|\\mathrm|[\s${{}}.,?{DASHES}-])*|nan|null|#?n/a|<na>|#[a-z/0]+[!?]")
_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}")
_SENTENCE_END = re.compile(r"[.!?]\s+[A-Z][a-z]")


def last_box(text: str) -> tuple[int, int] | None:
    """Where the content of the last `\\boxed{}` starts and ends. None if there is none, or it is never closed."""
    start = max((match.end() for match in _BOX.finditer(text)), default=None)
    if start is None:
        return None
    if not text.startswith("{", start):
        bare = _UNBRACED.match(text, start)
        return bare.span() if bare else None
    depth = 0
    for match in _BRACE.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(match.group(), 0)
        if not depth:
            return start + 1, match.start()
    return None


def boxed_answer(text: str) -> str | None:
    box = last_box(text)
    return (text[box[0] : box[1]].strip() or None) if box else None


def box_final_answer(solution: str) -> str:
    """Rewrites a closing `#### 7` or `The answer is: 7` as a boxed answer, and drops GSM8K's calculator notes.

    Any other solution stays as it is.
    """
    body, answer = solution.rstrip(), None
    for _ in range(2):  # MetaMathQA writes both
        before, _, line = body.rpartition("\n")
        inline = max(line.rfind("The answer is:"), line.rfind("####"), 0)
        if not (match := _ANSWER_LINE.fullmatch(line[inline:].strip())):
            break
        answer = answer or match["number"] or match["any"]
        body = f"{before}\n{line[:inline]}".rstrip() if before else line[:inline].rstrip()
    if answer is None:
        return solution
    answer = boxed_answer(answer) or answer.removesuffix(".").replace(r"\$", "").replace("$", "")
    return f"{_CALCULATOR_NOTE.sub('', body)}\nThe answer is \\boxed{{{answer}}}.".lstrip("\n")


def gold_answer(gold: Any) -> str:
    """The answer in a dataset's answer column, which may hold a number, a list or a whole solution.

    Empty if there is none, or if no response could be graded against it.
    """
    gold = gold.tolist() if hasattr(gold, "tolist") else gold
    if isinstance(gold, list | tuple):
        parts = list(map(gold_answer, gold))
        return ", ".join(parts) if all(parts) else ""
    if gold is None or isinstance(gold, Mapping | bytes):
        return ""
    text = box_final_answer(str(gold).strip())
    answer = (boxed_answer(text) or "") if _BOX.search(text) else text
    return answer if _is_readable(answer) else ""


def _is_readable(answer: str) -> bool:
    if len(answer) > MAX_ANSWER_LENGTH or "\ufffd" in answer or _NO_ANSWER.fullmatch(answer):
        return False
    braces, words = _BRACE.findall(answer), len(_WORD.findall(answer))
    is_prose = words > (3 if _SENTENCE_END.search(answer) else 20)  # a solution that never gives its answer
    return braces.count("{") == braces.count("}") and not is_prose
