"""Finds brackets in LaTeX, and splits a text at the separators that stand outside them."""

import re

# An interval's brackets need not be of one kind, so any closing bracket closes any opening one.
_BRACKET = re.compile(r"(?P<opening>\\\{|[{(\[]|\\begin)|(?P<closing>\\\}|[})\]]|\\end)")
_BRACE = re.compile(r"(?P<opening>\{)|(?P<closing>\})|\\.", re.DOTALL)  # an escape, so that \{ is not taken for a brace


def brace_pairs(text: str) -> dict[int, int]:
    """Maps the position of each `{` that is closed to that of its `}`."""
    pairs = {}
    unclosed = []
    for match in _BRACE.finditer(text):
        if match["opening"]:
            unclosed.append(match.start())
        elif match["closing"] and unclosed:
            pairs[unclosed.pop()] = match.start()
    return pairs


def has_balanced_braces(text: str) -> bool:
    braces = [match[0] for match in _BRACE.finditer(text)]
    return braces.count("{") == braces.count("}")


def group_end(text: str, start: int) -> int | None:
    """Returns the position after the bracket that closes the one at `start`, or None if there is no such pair."""
    brackets = _BRACE if text.startswith("{", start) else _BRACKET  # braces may hold a lone bracket: {B) 14}
    depth = 0
    for match in brackets.finditer(text, start):
        if depth == 0 and (match.start() != start or not match["opening"]):
            return None
        depth += bool(match["opening"]) - bool(match["closing"])
        if depth == 0:
            return match.end()
    return None


def unbracket(text: str) -> tuple[str, str]:
    """Returns the pair of brackets around the whole text, such as `(]`, and what they hold. The pair may be empty."""
    if group_end(text, 0) != len(text):
        return "", text
    width = 2 if text.startswith(r"\{") else 1
    return text[:width] + text[-width:], text[width:-width].strip()


def split(text: str, separator: str) -> tuple[list[str], list[str]]:
    """Splits at a regular expression, outside all brackets. Returns the parts, and the separators between them."""
    parts = []
    separators = []
    depth = 0
    part_start = 0
    for match in re.finditer(f"{_BRACKET.pattern}|{separator}", text):
        if match["opening"]:
            depth += 1
        elif match["closing"]:
            depth = max(0, depth - 1)
        elif depth == 0:
            parts.append(text[part_start : match.start()].strip())
            separators.append(match[0].strip())
            part_start = match.end()
    return [*parts, text[part_start:].strip()], separators
