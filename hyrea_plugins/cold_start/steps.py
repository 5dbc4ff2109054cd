"""Splits a solution into steps, and maps the steps onto its tokens."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

_DELIMITER = re.compile(
    r"\\(?:begin|end)\{[\w*]{1,32}\}|\\[\[\]()]|\\[\\${}]|\\boxed ?\{|[{}]|\$\$?|```|`|\[/?asy\]|</?think>|\n[ \t\r]*\n"
)
_BLOCKS = {"$$": "$$", r"\[": r"\]", "```": "```", "[asy]": "[/asy]"}
_INLINE = {"$": "$", r"\(": r"\)", "`": "`"}
THINK_TAGS = ("<think>", "</think>")

_BOUNDARY = re.compile(r"\n|[。！？][”’」）]*|[.!?](?:[\"'”’)*$]{0,3}|\\\))(?=[ \t]+[^\sa-z])")
_NO_SENTENCE_END = re.compile(
    r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|No|[Ff]igs?|[Ee]qn?s?|Thm|[Aa]pprox|vs|cf|resp|Rs|[A-Z])"
    r"|\b[A-Za-z]\.[A-Za-z]|\.|(?:^|\n)[ \t#*]{0,8}(?:Step )?\(?\w{1,3}(?<![a-zA-Z]{2}))\.\Z"
)
_LOOK_BACK = 24  # characters; more than _NO_SENTENCE_END can match
_PUNCTUATION = re.compile(r"[.,;:。，]?")
_LINE_ENDS = re.compile(r"(?:[ \t\r]*\n)*")
_AMOUNT = re.compile(r" ?\.?\d")


def split_steps(solution: str) -> list[str]:
    """Splits at line ends and sentence ends, never inside math or code. The steps join back to `solution`.

    A displayed equation is a step of its own. Line breaks stay with the step that they end, while the space after a
    sentence goes to the next one, as tokenizers have it.
    """
    cuts = []
    inside = bytearray(len(solution) + 1)  # 1 where a cut would fall inside math or code
    for start, end, is_block in _protected(solution):
        inside[start + 1 : end] = b"\1" * (end - start - 1)
        if is_block:
            cuts += [_before_spaces(solution, start), _skip(_PUNCTUATION, solution, end)]
    for match in _BOUNDARY.finditer(solution):
        if not inside[match.end()] and not _is_abbreviation(solution, match.start()):
            cuts.append(match.end())

    bounds, reached = [0], 0
    last_text = len(solution.rstrip())
    first_text = len(solution) - len(solution.lstrip())
    for cut in sorted(cuts):
        if cut > reached and first_text < cut < last_text:
            reached = _skip(_LINE_ENDS, solution, cut)
            if not solution[bounds[-1] : reached].isspace():
                bounds.append(reached)
    return [solution[start:end] for start, end in pairwise([*bounds, len(solution)]) if start < end]


def token_bounds(steps: Sequence[str], token_starts: Sequence[int], offset: int = 0) -> list[int]:
    """The index of each step's first token, then the index after the last step.

    A token belongs to the step that holds its first character. The steps begin at character `offset`.
    """
    return [bisect_left(token_starts, at) for at in accumulate(map(len, steps), initial=offset)]


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def _before_spaces(text: str, at: int) -> int:
    while at and text[at - 1] in " \t":
        at -= 1
    return at


def _is_abbreviation(text: str, stop: int) -> bool:
    """Whether the full stop at `stop` belongs to an abbreviation, an ellipsis or a list number."""
    if text[stop] != "." or text[stop + 1] in "$\\":
        return False
    return _NO_SENTENCE_END.search(text, max(0, stop - _LOOK_BACK), stop + 1) is not None


def _protected(text: str) -> Iterator[tuple[int, int, bool]]:
    """Yields (start, end, is a step of its own) for each stretch of math or code. Unclosed ones are plain text."""
    found = [(match.start(), match.group()) for match in _DELIMITER.finditer(text)]
    places: dict[str, list[int]] = defaultdict(list)
    brace_ends, open_braces = {}, []
    for at, mark in found:
        places["paragraph" if mark[0] == "\n" else mark].append(at)
        if mark == "{" or mark.startswith(r"\boxed"):
            open_braces.append(at)
        elif mark == "}" and open_braces:
            brace_ends[open_braces.pop()] = at + 1

    def following(mark: str, at: int) -> int:
        index = bisect_left(places[mark], at)
        return places[mark][index] if index < len(places[mark]) else len(text)

    done = 0
    for at, mark in found:
        if at < done:
            continue
        after = at + len(mark)
        block_closer = mark.replace("begin", "end", 1) if mark.startswith(r"\begin") else _BLOCKS.get(mark)
        if mark in THINK_TAGS:
            done = after
        elif block_closer and (close := following(block_closer, after)) < len(text):
            done = close + len(block_closer)
        elif mark in _INLINE and (close := following(_INLINE[mark], after)) < following("paragraph", after):
            if mark == "$" and _is_price(text, at, close):
                continue
            done = close + len(_INLINE[mark])
        elif mark.startswith(r"\boxed") and at in brace_ends:
            done = brace_ends[at]
        else:
            continue
        yield at, done, bool(block_closer) or mark in THINK_TAGS


def _is_price(text: str, at: int, next_dollar: int) -> bool:
    """Tells `$5 for tea. Then $6` and `5$ for tea. Then 6$` from `$5 + x$`."""
    if text[at - 1 : at].isdigit() or (text[at - 2 : at].strip().isdigit() and text[at + 1] in "\r\n"):
        return True
    if not _AMOUNT.match(text, at + 1):
        return False
    between = text[at + 1 : next_dollar]
    if "\\" in between:
        return False
    return text[next_dollar + 1 : next_dollar + 2].isdigit() or bool(re.search(r"[A-Za-z]{3}", between))
