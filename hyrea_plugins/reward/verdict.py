"""Decides whether two answers are the same. Everything in an answer counts, except the decoration named here.

An answer is a list of statements, a statement relates values, and a value is a tuple, an interval, a ratio or an
expression. There is a function for each, from the outside in. Text that is none of these equals only the same text.

This can take any amount of time and memory, so it runs only in the subprocesses of `pool.py`.
"""

import logging
import re
from collections.abc import Callable, Sequence
from itertools import combinations, product
from typing import NamedTuple, TypeVar

from .algebra import constant_ratio, is_number, is_rounding, read_expression, same_expression
from .brackets import split, unbracket
from .choices import read_choice
from .numerals import same_in_base, same_ratio, same_time
from .plain_verdict import plain_verdict, same_text
from .real_sets import same_real_set
from .structure import (
    CONDITION,
    INEQUALITY,
    OR,
    RELATION,
    coordinates,
    distinct_names,
    entries,
    is_name,
    links,
    list_items,
)
from .units import read_quantity, words_agree

Item = TypeVar("Item")


class _Assignment(NamedTuple):
    """`x = 1/2 = 0.5` has the name x and two forms of one value. The name may be empty."""

    name: str
    forms: list[str]


def same_answer(gold: str, answer: str) -> bool:
    """Whether the two mean the same. Both have been through `notation.tidy`."""
    try:
        return _same(gold, answer) or _same_choice(gold, answer)
    except (ImportError, MemoryError):
        raise
    except Exception:  # sympy raises all kinds on nonsense, which is a wrong answer
        return False


def check_parser() -> None:
    """Raises if math-verify does not work, as with a wrong antlr version. All algebra would come out as wrong."""
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    if not same_answer(r"\frac{x}{2}", "0.5x"):
        raise RuntimeError("math-verify cannot parse LaTeX here. Reinstall it, without its antlr extras.")


def _same(gold: str, answer: str) -> bool:
    verdict = plain_verdict(gold, answer)
    if verdict is not None:
        return verdict
    return _same_list(gold, answer) or same_real_set(gold, answer)


def _same_choice(gold: str, answer: str) -> bool:
    """`(B) 14` stands for B, for 14 and for both."""
    gold_letter, gold_text = read_choice(gold) or ("", gold)
    choice = read_choice(answer)
    if choice is None:
        return bool(gold_letter) and _same(gold_text, answer)
    if choice.names_another or gold_letter not in ("", choice.letter):
        return False
    return _same(gold_text, choice.text) if gold_text and choice.text else bool(gold_letter)


def _same_list(gold: str, answer: str) -> bool:
    gold_items = _distinct_alternatives(gold)
    answer_items = _distinct_alternatives(answer)
    if len(gold_items) == len(answer_items) == 1:
        return _same_statement(gold_items[0], answer_items[0])
    if len(gold_items) == 1:
        return bool(coordinates(gold)) and _in_order(coordinates(gold), coordinates(answer))

    has_several_unknowns = len({name[0] for name in distinct_names(gold_items)}) > 1  # x and y, but not x_1 and x_2
    if (has_several_unknowns or re.search(INEQUALITY, gold)) and (OR in gold) != (OR in answer):
        return False
    if has_several_unknowns and not distinct_names(answer_items):
        return _in_order(gold_items, coordinates(answer))
    if r"\dots" in gold:
        return _in_order(gold_items, answer_items)
    return _in_any_order(gold_items, answer_items, _same)


def _distinct_alternatives(text: str) -> list[str]:
    """The items of a list, of which `1/2 or 0.5` has one."""
    first, *others = list_items(text)
    if OR in text and all(_same(first, other) for other in others):
        return [first]
    return [first, *others]


def _same_statement(gold: str, answer: str) -> bool:
    """`3 when n = 8` states 3. The condition may be left out, but must agree if both sides have one."""
    (gold, *gold_conditions), _ = split(gold, CONDITION)
    (answer, *answer_conditions), _ = split(answer, CONDITION)
    if not all(map(_is_named_number, gold_conditions + answer_conditions)):
        return False
    if gold_conditions and answer_conditions and not _in_order(gold_conditions, answer_conditions):
        return False

    gold_assignment = _read_assignment(gold)
    answer_assignment = _read_assignment(answer)
    if gold_assignment and answer_assignment:
        names = (gold_assignment.name, answer_assignment.name)
        if "" in names or same_text(*names):
            return any(_same_value(*forms) for forms in product(gold_assignment.forms, answer_assignment.forms))
    if _is_named_number(gold) or not links(gold):  # x = 3 is solved, which 2x = 6 is not
        return False
    return _in_any_order(links(gold), links(answer), _same_link)


def _read_assignment(statement: str) -> _Assignment | None:
    """Returns None unless the statement gives one value. So its forms must be equal, or the last a rounded decimal."""
    sides, relations = split(statement, RELATION)
    name = ""
    if relations and relations[0] in ("=", r"\approx", r"\in") and (not sides[0] or is_name(sides[0])):
        name = sides.pop(0)
        relations.pop(0)
    elif relations == ["="] and is_name(sides[1]) and is_number(sides[0]):
        name = sides.pop()
        relations.pop()
    exact_forms = sides
    if relations[-1:] == [r"\approx"] and is_rounding(read_quantity(sides[0]).value, read_quantity(sides[-1]).value):
        exact_forms = sides[:-1]
        relations.pop()
    if set(relations) <= {"="} and all(_same_value(*pair) for pair in combinations(exact_forms, 2)):
        return _Assignment(name, sides)
    return None


def _is_named_number(statement: str) -> bool:
    assignment = _read_assignment(statement)
    return bool(assignment and assignment.name and is_number(read_quantity(assignment.forms[0]).value))


def _same_link(gold: tuple[str, str], answer: tuple[str, str]) -> bool:
    """Compares two equations or inequalities. One may be a multiple of the other."""
    gold_side, relation = gold
    answer_side, answer_relation = answer
    if relation != answer_relation:
        return False
    if same_text(gold_side, answer_side):
        return True
    ratio = constant_ratio(read_expression(gold_side), read_expression(answer_side))
    return ratio is not None and (relation in ("=", r"\ne") or bool(ratio.is_positive))


def _same_value(gold: str, answer: str) -> bool:
    """A unit or a counted noun may be left out. A percent sign may be too, or may stand for hundredths."""
    gold_quantity = read_quantity(gold)
    answer_quantity = read_quantity(answer)
    if not words_agree(gold_quantity, answer_quantity):
        return False
    gold, gold_words = gold_quantity
    answer, answer_words = answer_quantity
    if gold_words == ["percent"] and not answer_words and same_expression(f"({gold})/100", answer):
        return True
    if answer_words == ["percent"] and not gold_words and same_expression(gold, f"({answer})/100"):
        return True
    if {"am", "pm"} & {*gold_words, *answer_words}:
        return same_time(gold, answer)
    return _same_bare_value(gold, answer)


def _same_bare_value(gold: str, answer: str) -> bool:
    verdict = plain_verdict(gold, answer)
    if verdict is not None:
        return verdict
    if len(entries(gold)) > 1 or len(entries(answer)) > 1:
        return _in_order(entries(gold), entries(answer))

    gold_brackets, gold_content = unbracket(gold)
    answer_brackets, answer_content = unbracket(answer)
    if gold_brackets == answer_brackets == r"\{\}":
        return _same(gold_content, answer_content)
    if gold_brackets == answer_brackets != "":  # an interval
        return _in_order(split(gold_content, "[,;]")[0], split(answer_content, "[,;]")[0])
    if gold_brackets == "()":
        return _same(gold_content, answer)
    if answer_brackets == "()":
        return _same(gold, answer_content)

    gold_parts, _ = split(gold, r"\\cup")
    if len(gold_parts) > 1:
        return _in_any_order(gold_parts, split(answer, r"\\cup")[0], _same)
    if ":" in gold + answer:
        return same_ratio(gold, answer)
    return same_in_base(gold, answer) or same_expression(gold, answer)


def _in_order(gold: list[str], answer: list[str]) -> bool:
    return len(gold) == len(answer) and all(map(_same, gold, answer))


def _in_any_order(gold: Sequence[Item], answer: Sequence[Item], same: Callable[[Item, Item], bool]) -> bool:
    """Each item must be matched as often as it is listed."""
    if len(gold) != len(answer):
        return False
    unmatched = list(answer)
    for gold_item in gold:
        match = next((item for item in unmatched if same(gold_item, item)), None)
        if match is None:
            return False
        unmatched.remove(match)
    return True
