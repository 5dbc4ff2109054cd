"""Finds the final answer in a text, and writes it in the one format that the model learns."""

import re

_BOX = re.compile(r"\\(?:boxed|fbox)(?![A-Za-z])\s*")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_UNBRACED = re.compile(r"-?\d+(?:\.\d+)?|\w")
# `#### Step 2` is a Markdown heading, so GSM8K's marker counts only before a number.
_ANSWER_LINE = re.compile(r"(?:####[ \t]*(?P<number>-?\$?[\d.][\d,./]*)|The answer is:[ \t]*(?P<any>\S.*))")
_CALCULATOR_NOTE = re.compile(r"<<[^<>=\n]*=[^<>\n]*>>")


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


def gold_answer(gold: object) -> str:
    """The answer in a dataset's answer column, which may hold a number or a whole solution. Empty if it has none."""
    if gold is None or gold != gold:  # NaN is how tables write a missing number
        return ""
    text = ", ".join(map(str, gold)) if isinstance(gold, list | tuple) else str(gold)
    text = box_final_answer(text.strip())
    return (boxed_answer(text) or "") if last_box(text) else text
