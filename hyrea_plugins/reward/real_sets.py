"""Reads intervals, unions and inequalities in one variable as sets of real numbers, so that any two can be compared."""

import re

import sympy

from .algebra import VARIABLE, is_number, read_expression, same_number
from .brackets import split, unbracket
from .plain_verdict import same_text, spelling
from .structure import INEQUALITY

_SET_NOTATION = re.compile(rf"{INEQUALITY}|\\(?:cup|in|setminus|mathbb)(?![a-z])|\\text\{{real\}}")
_SET_BUILDER = re.compile(rf"\\\{{ ?{VARIABLE} ?(?:\\in ?\\mathbb\{{R\}} ?)?[|:](?P<condition>.*)\\\}}")
_UNKNOWN = re.compile(rf"{VARIABLE}(?:\(\w\))?")
_MIRRORED = {"<": ">", ">": "<", r"\le": r"\ge", r"\ge": r"\le", r"\ne": r"\ne", "=": "="}


class _NotASet(Exception):
    """The text describes no set of real numbers, or an empty one."""


def same_real_set(gold: str, answer: str) -> bool:
    """Whether both tidy texts describe one set of reals, which is not empty, and neither in another variable."""
    if not _SET_NOTATION.search(f"{gold} {answer}"):
        return False
    variables: set[str] = set()
    try:
        gold_parts = _parts(_read(gold, variables))
        answer_parts = _parts(_read(answer, variables))
    except _NotASet:
        return False
    if len(variables) > 1 or len(gold_parts) != len(answer_parts):
        return False
    return all(map(_same_part, gold_parts, answer_parts))


def _read(text: str, variables: set[str]) -> sympy.Set:
    """Adds the variables that it meets to `variables`."""
    if builder := _SET_BUILDER.fullmatch(text):
        return _read(builder["condition"].strip(), variables)
    parts, _ = split(text, r",? ?\\text\{or\}|\\cup")
    if len(parts) > 1:
        return sympy.Union(*(_read(part, variables) for part in parts))
    parts, separators = split(text, r",? ?\\text\{and\}|,")
    if len(parts) > 1:
        sets = [_read(part, variables) for part in parts]
        common = sympy.Intersection(*sets)
        are_conditions = re.search(INEQUALITY, text) and (separators[-1] != "," or not common.is_empty)
        return common if are_conditions else sympy.Union(*sets)
    parts, _ = split(text, r"\\setminus|\\backslash|-(?= ?\\\{)")
    if len(parts) == 2:
        return _read(parts[0], variables) - _read(parts[1], variables)
    sides, relations = split(text, rf"{INEQUALITY}|=|\\in(?![a-z])")
    return _read_condition(sides, relations, variables) if relations else _read_literal(text)


def _read_condition(sides: list[str], relations: list[str], variables: set[str]) -> sympy.Set:
    is_unknown = [bool(_UNKNOWN.fullmatch(side)) and side != "e" for side in sides]
    variables.update(spelling(side) for side, unknown in zip(sides, is_unknown, strict=True) if unknown)
    if is_unknown == [True, False]:
        return _solutions(relations[0], sides[1])
    if is_unknown == [False, True] and relations[0] in _MIRRORED:
        return _solutions(_MIRRORED[relations[0]], sides[0])
    if is_unknown == [False, True, False] and relations[0] in _MIRRORED:
        return _solutions(_MIRRORED[relations[0]], sides[0]) & _solutions(relations[1], sides[2])
    raise _NotASet


def _solutions(relation: str, bound_text: str) -> sympy.Set:
    """The values of x for which `x <relation> <bound>` holds."""
    if relation == r"\in" or (relation == "=" and not is_number(bound_text)):
        return _read_literal(bound_text)
    if relation == "=":
        return sympy.FiniteSet(_real(bound_text))
    if relation == r"\ne":
        return sympy.Interval(-sympy.oo, sympy.oo) - sympy.FiniteSet(_real(bound_text))
    if relation in ("<", r"\le"):
        return sympy.Interval(-sympy.oo, _real(bound_text), right_open=relation == "<")
    return sympy.Interval(_real(bound_text), sympy.oo, left_open=relation == ">")


def _read_literal(text: str) -> sympy.Set:
    if text == r"\mathbb{R}" or same_text(text, "all real numbers"):
        return sympy.Interval(-sympy.oo, sympy.oo)
    brackets, content = unbracket(text)
    items, _ = split(content, ",")
    if brackets == r"\{\}":
        return sympy.FiniteSet(*map(_real, items))
    if brackets in ("()", "(]", "[)", "[]") and len(items) == 2:
        start, end = map(_real, items)
        if start >= end:
            raise _NotASet
        return sympy.Interval(start, end, left_open=brackets[0] == "(", right_open=brackets[1] == ")")
    raise _NotASet


def _real(text: str) -> sympy.Expr:
    value = read_expression(text)
    if value is None or not value.is_number or not value.is_extended_real:
        raise _NotASet
    return value


def _parts(real_set: sympy.Set) -> list[sympy.Set]:
    """The set's intervals and single points, from left to right."""
    parts = []
    for part in real_set.args if isinstance(real_set, sympy.Union) else [real_set]:
        if isinstance(part, sympy.FiniteSet):
            parts += [sympy.FiniteSet(point) for point in part]
        elif isinstance(part, sympy.Interval):
            parts.append(part)
        else:
            raise _NotASet
    return sorted(parts, key=lambda part: part.inf)


def _same_part(gold: sympy.Set, answer: sympy.Set) -> bool:
    same_kind = all(getattr(gold, end, False) == getattr(answer, end, False) for end in ("left_open", "right_open"))
    return same_kind and same_number(gold.inf, answer.inf) and same_number(gold.sup, answer.sup)
