"""Finds the final answer in a text, and writes it in the one format that the model learns."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..method.thinking import after_thinking
from .brackets import brace_pairs, has_balanced_braces
from .synonyms import DASHES

MAX_ANSWER_LENGTH = 4000  # characters

_BOX_COMMAND = re.compile(r"\\(?:boxed|fbox)(?![A-Za-z])\s*")
_UNBRACED_CONTENT = re.compile(r"-?\d+(?:\.\d+)?|\w")  # the 4.5 of \boxed 4.5, or the x of \boxed x

# What stands between two boxes of one answer, as in `$x = \boxed{4}$ and $y = \boxed{11}$`, is at most this.
_MAX_GAP = 80  # characters
_MARKUP = re.compile(r"\\(?:text[a-z]*|q?quad|[,;!\\ ()\[\]])|[${}*]")
_NAME_BEFORE_BOX = re.compile(r"(?<![\w\\^+*/-])(?<![+*/-] )[A-Za-z](?:_\w|_\{\w+\})?(?:\(\w\))? ?= ?$")
_CONNECTIVE = re.compile(r"[,;]? ?(?:or|and|[a-z]+ and)?")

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

# How else a gold that is a solution may end. The cold start leaves these as they are, since a user may have meant them.
_OTHER_ENDING = re.compile(
    r"""
      <answer> (?P<tagged> (?: (?! <answer> ) . )* ) </answer> $
    | (?: \b (?i: answer (?: [ ]is\b :? | \** [ ]? [:=] ) | ans: ) | (?: ^ | \n | \.[ ] ) A: (?= [ ]* [-$\d] ) )
      [*\s]* (?P<labelled> (?: (?! (?i: answer ) ) [^\n] )+ ) $
    """,
    re.VERBOSE | re.DOTALL,
)

_NO_ANSWER = re.compile(
    rf"""
      (?: \\text | \\mathrm | \\q?quad | [\s${{}}.,?{DASHES}-] )*    # nothing but markup and punctuation
    | nan | null | \#?n/a | <na>                                     # what a table has in a cell with no value
    | \# [a-z/0]+ [!?]                                               # a spreadsheet's error, such as #DIV/0!
    | [$€£]? [ ]? \( [ ]? [\d.]+ %? [ ]? \) %?                       # a spreadsheet's -7, or else a plain 7: (7)
    | [$€£] [ ]? \( [\d.,]+ \) | \( [$€£] [\d.,]+ \)
    | [$€£]? [\d.,]+ %? [ ]? [{DASHES}-]                             # 7-
    """,
    re.VERBOSE | re.IGNORECASE,
)
_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{2,}")  # but not a LaTeX command
_SENTENCE_BREAK = re.compile(r"[.!?]\s+[A-Z][a-z]")
# A text with more words than this is prose.
_MAX_WORDS = 20
_MAX_WORDS_WITH_SENTENCE_BREAK = 3
_PART_OF_AN_ANSWER = re.compile(r"\\(?:text[a-z]*|mbox|mathrm|begin|end) ?\{[^{}]*\}|\b(?:and|or)\b|, (?:where|for) .*")
_REASONING = re.compile(  # signs of prose in a shorter text, once the pattern above is taken out of it
    r"""
      \b (?i: because | since | so | then | therefore | thus | hence | which | we | answer ) \b [ ,:]
    | ^ [A-Za-z]{2,} ,? [ ] (?: \S+ [ ] )* [a-z]{2,} [ ] \D* \d          # Tom has 11
    | \d \$? (?: [ ] [a-z]+ ){3} (?: [ ] [a-z]{2,} ){2}                  # 11 apples are left in the basket
    | \d \$? (?: [,;] [ ] | [ ] [(-] [ ]? ) [A-Za-z]{2,} [ ] \w          # 11, see above
    | [\d}$)] \. \s+ [A-Z][a-z]                                          # 11. Check
    | = [^\n\\,]* \n | << | </ | \#\#\#\#                                # lines of working, and their markup
    """,
    re.VERBOSE,
)


class Box(NamedTuple):
    """Where the content of a `\\boxed{}` starts and ends in a text, and where its command starts."""

    start: int
    end: int
    command_start: int


def last_box(text: str) -> Box | None:
    """Finds the last `\\boxed{}` that is inside no other. Returns None if there is none, or if it is never closed."""
    boxes = _boxes(text)
    return boxes[-1] if boxes else None


def boxed_answer(text: str) -> str | None:
    """Returns what the last `\\boxed{}` after the thinking holds, or None if that box is missing, unclosed or empty.

    Boxes that only a comma, `and` or `or` parts from the last one belong to the answer, which is then a list.
    """
    return _last_boxed_list(after_thinking(text) or "")


def box_final_answer(solution: str) -> str:
    """Rewrites a closing `#### 7` or `The answer is: 7` as a boxed answer, and drops GSM8K's calculator notes.

    Any other solution stays as it is, as does one whose answer runs on into prose.
    """
    body, answer = _split_off_answer(solution.rstrip())
    if answer is None:
        return solution
    answer = _last_boxed_list(answer) or answer.removesuffix(".").replace(r"\$", "").replace("$", "")
    if _is_prose(answer):
        return solution
    body, _ = _split_off_answer(body)  # MetaMathQA writes both forms
    body = _CALCULATOR_NOTE.sub("", body)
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
        answer = _last_boxed_list(answer) or ""
    elif ending := _OTHER_ENDING.search(answer[-MAX_ANSWER_LENGTH:]):
        answer = (ending["tagged"] or ending["labelled"] or "").strip().removesuffix(".").strip("*")
    return answer if _is_readable(answer) else ""


def _boxes(text: str) -> list[Box]:
    """The outermost boxes, or none if the last one is never closed."""
    commands = list(_BOX_COMMAND.finditer(text))
    if not commands:
        return []
    offset = commands[0].start()
    closing_braces = brace_pairs(text[offset:])
    boxes: list[Box] = []
    for command in commands:
        start = command.end()
        if boxes and start <= boxes[-1].end:
            continue
        if start - offset in closing_braces:
            boxes.append(Box(start + 1, closing_braces[start - offset] + offset, command.start()))
        elif content := _UNBRACED_CONTENT.match(text, start):
            boxes.append(Box(start, content.end(), command.start()))
        elif command is commands[-1]:
            return []
    return boxes


def _last_boxed_list(text: str) -> str | None:
    boxes = _boxes(text)
    if not boxes:
        return None
    last_content = text[boxes[-1].start : boxes[-1].end].strip()
    contents = set()
    pieces = []  # from the last to the first
    for index in reversed(range(len(boxes))):
        box = boxes[index]
        gap = text[boxes[index - 1].end if index else 0 : box.command_start]
        name = _NAME_BEFORE_BOX.search(gap[-_MAX_GAP:])
        content = text[box.start : box.end].strip()
        contents.add(content)
        pieces.append(name[0] + content if name else content)
        if index == 0 or len(gap) > _MAX_GAP:
            break
        connective = " ".join(_MARKUP.sub(" ", gap[: name.start()] if name else gap).split())
        if not _CONNECTIVE.fullmatch(connective):
            break
        pieces.append(" or " if connective.endswith("or") or not connective else ", ")
    if len(contents) == 1 or not last_content:
        return last_content or None
    return "".join(reversed(pieces))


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
    return has_balanced_braces(answer) and not _is_prose(answer)


def _is_prose(text: str) -> bool:
    """Whether the text is, or runs on into, sentences that a box would not hold."""
    max_words = _MAX_WORDS_WITH_SENTENCE_BREAK if _SENTENCE_BREAK.search(text) else _MAX_WORDS
    if len(_WORD.findall(text)) > max_words:
        return True
    return _REASONING.search(_PART_OF_AN_ANSWER.sub("", text)) is not None
