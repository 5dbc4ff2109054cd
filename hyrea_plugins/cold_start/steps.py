"""Splits a solution into steps (equation 4 of the paper), and maps the steps onto its tokens."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

_THINK_TAGS = ("<think>", "</think>")

_STEP_END = re.compile(
    r"""
      \n
    | [。！？] [”’」）]*                      # a Chinese sentence's end, with its closing quotes
    | [.!?] (?: [\"'”’)*$]{0,3} | \\\) )    # any other, with its closing quotes, bold marks or math delimiter,
      (?= [ \t]+ [^\sa-z] )                 # if a space follows, and then no lower-case letter
    """,
    re.VERBOSE,
)
_ABBREVIATION = re.compile(
    r"""
    (?:
        \b (?: Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|No|[Ff]igs?|[Ee]qn?s?|Thm|[Aa]pprox|vs|cf|resp|Rs|[A-Z] )
      | \b [A-Za-z] \. [A-Za-z]             # e.g. or p.m.
      | \.                                  # an ellipsis
      | (?: ^ | \n ) [ \t#*]{0,8} (?: Step[ ] )? \(? \w{1,3} (?<! [a-zA-Z]{2} )    # a list number: 1. or **Step 2.
    )
    \. \Z
    """,
    re.VERBOSE,
)
_ABBREVIATION_WINDOW = 24  # characters; more than _ABBREVIATION can match
_OPTIONAL_PUNCTUATION = re.compile(r"[.,;:。，]?")
_OPTIONAL_LINE_BREAKS = re.compile(r"(?:[ \t\r]*\n)*")

_DELIMITER = re.compile(
    r"""
      \\ (?: begin | end ) \{ [\w*]{1,32} \}    # \begin{align*}
    | \\ [\[\]()]                               # \[ \] \( \)
    | \\ [\\${}]                                # an escape such as \$, matched so that it is not taken for a delimiter
    | \\ boxed [ ]? \{
    | [{}]
    | \$ \$?
    | ```
    | `
    | \[ /? asy \]                              # a drawing in Asymptote
    | < /? think >
    | \n [ \t\r]* \n                            # a blank line
    """,
    re.VERBOSE,
)
_BLANK_LINE = "\n\n"  # stands for any blank line
_BLOCK_CLOSERS = {"$$": "$$", r"\[": r"\]", "```": "```", "[asy]": "[/asy]"}
_INLINE_CLOSERS = {"$": "$", r"\(": r"\)", "`": "`"}
_AMOUNT = re.compile(r" ?\.?\d")  # what follows the sign in $5, $ 5 or $.50
_WORD = re.compile(r"[A-Za-z]{3}")


def split_steps(solution: str) -> list[str]:
    """Splits at line ends and sentence ends, never inside math or code. The steps join back to `solution`.

    A displayed equation is a step of its own. Line breaks stay with the step that they end, while the space after a
    sentence goes to the next one, as tokenizers have it.
    """
    text_start = len(solution) - len(solution.lstrip())
    text_end = len(solution.rstrip())
    bounds = [0]
    step_end = 0
    for cut in _candidate_cuts(solution):
        if cut > step_end and text_start < cut < text_end:
            step_end = _skip(_OPTIONAL_LINE_BREAKS, solution, cut)
            if not solution[bounds[-1] : step_end].isspace():
                bounds.append(step_end)
    bounds.append(len(solution))
    return [solution[start:end] for start, end in pairwise(bounds) if start < end]


def token_bounds(steps: Sequence[str], token_starts: Sequence[int], offset: int = 0) -> list[int]:
    """Returns the index of each step's first token, and then the index after the last step.

    `token_starts` has the position of each token's first character, and a token belongs to the step that holds that
    character. The steps begin at character `offset`.
    """
    step_starts = accumulate(map(len, steps), initial=offset)
    return [bisect_left(token_starts, position) for position in step_starts]


def _candidate_cuts(solution: str) -> list[int]:
    """Returns, in order, the positions around each block, and those after each line or sentence of plain text."""
    cuts = []
    is_protected = bytearray(len(solution) + 1)  # 1 where a cut would fall inside math or code
    for start, end, is_block in _protected_regions(solution):
        is_protected[start + 1 : end] = b"\1" * (end - start - 1)
        if is_block:
            cuts.append(_skip_spaces_backward(solution, start))
            cuts.append(_skip(_OPTIONAL_PUNCTUATION, solution, end))
    for match in _STEP_END.finditer(solution):
        if not is_protected[match.end()] and not _is_abbreviation(solution, match.start()):
            cuts.append(match.end())
    return sorted(cuts)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _skip_spaces_backward(text: str, position: int) -> int:
    while position > 0 and text[position - 1] in " \t":
        position -= 1
    return position


def _is_abbreviation(text: str, position: int) -> bool:
    """Whether `position` holds the period of an abbreviation, an ellipsis or a list number."""
    if text[position] != ".":
        return False
    if text[position + 1] in "$\\":  # the period closes a formula, as in `$x = A.$`
        return False
    window_start = max(0, position - _ABBREVIATION_WINDOW)
    return _ABBREVIATION.search(text, window_start, position + 1) is not None


class _Region(NamedTuple):
    """A stretch of math or code with its delimiters, or a think tag."""

    start: int
    end: int
    is_block: bool  # whether it is a step of its own


def _protected_regions(text: str) -> Iterator[_Region]:
    """Yields the outermost regions, in order. A delimiter that is never closed is plain text."""
    delimiters = _Delimiters(text)
    previous_end = 0
    for start, delimiter in delimiters.possible_openers:
        if start < previous_end:
            continue
        region = delimiters.region_opened_by(delimiter, start)
        if region is not None:
            previous_end = region.end
            yield region


class _Delimiters:
    """An index of a text's delimiters, made in one pass, so that unclosed ones cannot make the search quadratic."""

    def __init__(self, text: str) -> None:
        self.possible_openers: list[tuple[int, str]] = []  # each with its position
        self._text = text
        self._positions: dict[str, list[int]] = defaultdict(list)
        self._group_ends: dict[int, int] = {}  # from where a `{` or `\boxed{` starts to just after its `}`
        open_groups = []
        for match in _DELIMITER.finditer(text):
            position = match.start()
            delimiter = match.group()
            if delimiter == "{":
                open_groups.append(position)
            elif delimiter == "}":
                if open_groups:
                    self._group_ends[open_groups.pop()] = position + 1
            elif delimiter[0] == "\n":
                self._positions[_BLANK_LINE].append(position)
            else:
                self._positions[delimiter].append(position)
                self.possible_openers.append((position, delimiter))
                if delimiter.startswith(r"\boxed"):
                    open_groups.append(position)

    def region_opened_by(self, opener: str, start: int) -> _Region | None:
        if opener in _INLINE_CLOSERS:
            return self._inline_region(opener, _INLINE_CLOSERS[opener], start)
        if opener in _BLOCK_CLOSERS:
            return self._block_region(opener, _BLOCK_CLOSERS[opener], start)
        if opener.startswith(r"\begin"):
            return self._block_region(opener, opener.replace("begin", "end", 1), start)
        if opener in _THINK_TAGS:
            return _Region(start, start + len(opener), is_block=True)
        if opener.startswith(r"\boxed") and start in self._group_ends:
            return _Region(start, self._group_ends[start], is_block=False)
        return None

    def _block_region(self, opener: str, closer: str, start: int) -> _Region | None:
        closer_start = self._find(closer, start + len(opener))
        if closer_start == len(self._text):
            return None
        return _Region(start, closer_start + len(closer), is_block=True)

    def _inline_region(self, opener: str, closer: str, start: int) -> _Region | None:
        """Inline math or code must be closed within its paragraph."""
        content_start = start + len(opener)
        closer_start = self._find(closer, content_start)
        if closer_start >= self._find(_BLANK_LINE, content_start):
            return None
        if opener == "$" and _is_price(self._text, start, closer_start):
            return None
        return _Region(start, closer_start + len(closer), is_block=False)

    def _find(self, delimiter: str, start: int) -> int:
        """Returns the delimiter's first position from `start` on, or the text's length if there is none."""
        positions = self._positions[delimiter]
        index = bisect_left(positions, start)
        return positions[index] if index < len(positions) else len(self._text)


def _is_price(text: str, dollar: int, next_dollar: int) -> bool:
    """Whether the `$` at position `dollar` is a currency sign, rather than the start of math such as `$5 + x$`."""
    if text[dollar - 1 : dollar].isdigit():  # 5$
        return True
    if text[dollar + 1] in "\r\n" and text[dollar - 2 : dollar].strip().isdigit():  # 5 $ at the end of a line
        return True
    if not _AMOUNT.match(text, dollar + 1):
        return False
    between = text[dollar + 1 : next_dollar]
    if "\\" in between:  # a LaTeX command
        return False
    is_next_a_price = text[next_dollar + 1 : next_dollar + 2].isdigit()  # $5 or $6
    return is_next_a_price or _WORD.search(between) is not None  # $5 for tea, so $x$
