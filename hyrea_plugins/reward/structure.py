"""Takes a tidy answer apart as text: into the items of a list, the sides of a relation and the entries of a tuple."""

import re
from itertools import pairwise, product

from .algebra import DERIVATIVE, VARIABLE
from .brackets import split, unbracket
from .notation import WORD
from .plain_verdict import spelling
from .units import is_meaningful

OR = r"\text{or}"
INEQUALITY = r"[<>]|\\[lgn]e(?![a-z])"
RELATION = rf"{INEQUALITY}|=|\\approx|\\in(?![a-z])"
CONDITION = r",? ?\\text\{(?:when|at|for)\}"
PLUS_OR_MINUS = re.compile(r"\\(pm|mp)(?![a-z])")

_LIST_SEPARATOR = rf",? ?\\text\{{(?:and|or)\}}|(?!{CONDITION}),|\\\\"
_CASES = re.compile(r"\\begin\{cases\}(?P<lines>[^&]*?)(?:\\\\ ?)?\\end\{cases\}")
_MAX_SIGNS = 4
_EXTREMES = ("max", "maximum", "minimum")  # they bound a number after it, but only name one before it

_SIMPLE_NAME = rf"(?:{VARIABLE}|[A-Z]{{2,3}})"
_NAME = re.compile(
    "|".join(
        [
            rf"{VARIABLE}(?:\^\{{-1\}})? ?(?:\([\w, -]+\))?",  # x, S_{\min} or f(2)
            r"[A-Z]{2,3}|\|[A-Z]{2}\|",  # AB or |AB|
            rf"m? ?\\(?:angle|Delta) ?(?:{VARIABLE} ?)+",
            rf"{_SIMPLE_NAME} ?: ?{_SIMPLE_NAME}|\\frac\{{[A-Z]{{2}}\}}\{{[A-Z]{{2}}\}}|{DERIVATIVE}",
            rf"\((?: ?{VARIABLE} ?,)+ ?{VARIABLE} ?\)",  # (x, y)
            rf"(?:{WORD} ?)+",  # total cost
        ]
    )
)
_MATRIX = re.compile(
    r"(?P<factor>-?[^-+]*?)[(\[]? ?\\begin\{(?P<kind>[pb]?matrix|array)\}(?:\{[lcr]+\})?"
    r"(?P<rows>[^;]*?)(?:\\\\ ?)?\\end\{(?P=kind)\} ?[)\]]?"
)


def is_name(text: str) -> bool:
    """Whether the text only names what is asked for, so that `text =` before a value is decoration."""
    words = [word for word in re.findall(WORD, text.partition("_")[0]) if word.lower() not in _EXTREMES]
    return _NAME.fullmatch(text.strip()) is not None and not any(map(is_meaningful, words))


def distinct_names(items: list[str]) -> list[str]:
    """The names in `x = 2, y = 7`, or none unless each of several items has its own."""
    left_sides = [item.partition("=")[0] for item in items if "=" in item]
    names = [spelling(side) for side in left_sides if is_name(side)]
    return names if len(set(names)) == len(items) > 1 else []


def list_items(text: str) -> list[str]:
    """The members of a list or a set. An item with a `\\pm` makes two, and `(x, y) = (2, 7)` is `x = 2, y = 7`."""
    text = _CASES.sub(r"\g<lines>", text)
    (*left_sides, right_side), _ = split(text, r"=|\\in(?![a-z])")
    is_named = len(left_sides) == 1 and is_name(left_sides[0])
    brackets, content = unbracket(right_side)
    if brackets in (r"\{\}", "{}") and (is_named or not left_sides):
        text = content
    elif is_named and len(entries(left_sides[0])) == len(entries(right_side)) > 1:
        return [f"{name} = {value}" for name, value in zip(entries(left_sides[0]), entries(right_side), strict=True)]

    # `x = 1, y = 2 or x = 2, y = 1` has two items, each a list, while `1, 2 or 3` has three.
    items, separators = split(text, r";|,? ?\\text\{or\}")
    are_groups = ";" in separators or all(distinct_names(split(item, _LIST_SEPARATOR)[0]) for item in items)
    if not separators or not are_groups:
        items, _ = split(text, _LIST_SEPARATOR)
    return [signed for item in items for signed in _with_each_sign(item)]


def coordinates(text: str) -> list[str]:
    """The coordinates of one point, written as `(2, 7)`, `2, 7` or `y = 7, x = 2`. A set or alternatives have none."""
    if OR in text or r"\{" in text or PLUS_OR_MINUS.search(text):
        return []
    items = list_items(text)
    if len(items) == 1:
        return entries(items[0]) if len(entries(items[0])) > 1 else []
    names = distinct_names(items)
    if not names:
        return [] if "=" in text else items
    letters = sorted(ord(name[0]) for name in names)
    if all(second - first <= 1 for first, second in pairwise(letters)):  # x, y and z have an order of their own
        return [item for _, item in sorted(zip(names, items, strict=True))]
    return items


def entries(text: str) -> list[str]:
    """The entries of a tuple or a vector, or the rows of a matrix as tuples. Anything else is its one entry."""
    matrix = _MATRIX.fullmatch(text)
    if matrix is None:
        brackets, content = unbracket(text)
        parts, _ = split(content, "[,;]")
        is_tuple = brackets == "()" or (brackets == "[]" and len(parts) > 2)
        return parts if is_tuple and len(parts) > 1 else [text]
    factor = matrix["factor"].strip()
    rows = [[entry.strip() for entry in row.split("&")] for row in matrix["rows"].split(r"\\")]
    if factor:
        rows = [[f"{factor}({entry})" for entry in row] for row in rows]
    if len(rows) == 1:
        return rows[0]
    return [row[0] if len(row) == 1 else f"({', '.join(row)})" for row in rows]


def links(statement: str) -> list[tuple[str, str]]:
    """Each relation of a chain, as an expression and how it relates to 0: `1 > x` gives `(x) - (1)` and `<`."""
    sides, relations = split(statement, RELATION)
    result = []
    for (left, right), relation in zip(pairwise(sides), relations, strict=True):
        if relation in (">", r"\ge"):
            result.append((f"({right}) - ({left})", "<" if relation == ">" else r"\le"))
        else:
            result.append((f"({left}) - ({right})", relation))
    return result


def _with_each_sign(item: str) -> list[str]:
    """Each `\\pm` is chosen by itself, unless a `\\mp` ties the signs together."""
    pieces = PLUS_OR_MINUS.split(item)
    texts = pieces[::2]
    signs = pieces[1::2]
    if len(signs) > _MAX_SIGNS:
        return [item]
    choices = list(product("+-", repeat=len(signs)))
    if "mp" in signs:
        choices = [tuple("+" if sign == plus else "-" for sign in signs) for plus in ("pm", "mp")]
    return ["".join(text + sign for text, sign in zip(texts, [*choice, ""], strict=True)) for choice in choices]
