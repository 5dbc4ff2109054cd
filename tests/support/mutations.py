"""Seeded changes to a gold answer, each of which is known to change its meaning or known to keep it.

None uses the grader's code. Each looks for a shape of gold in which its effect is certain, and returns None for others.
"""

import random
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

INTEGER = r"-?(?:0|[1-9]\d*)"
NUMBER = rf"{INTEGER}(?:\.\d+)?"
FRACTION = r"(-?)\\[dt]?frac\{(\d+)\}\{(\d+)\}"
MONOMIAL = r"(?:\d+|\d* ?[a-z](?:\^\d|\^\{\d+\})?|\d* ?\\sqrt\{\d+\}|\d* ?\\pi)"
LETTER = r"(?<![\\A-Za-z])[a-z](?![A-Za-z])"


class Case(NamedTuple):
    kind: str
    gold: str
    response: str
    is_right: bool


def is_formula(gold):
    """Whether the gold is one expression: no list, relation, word, ratio or base."""
    return not re.search(
        r"[,;:=<>_%]| or |\\(?:text|mbox|math|pm|le|ge|in|cup|approx|begin|\$)|(?<![\\a-zA-Z])[A-Za-z]{3}", gold
    )


def is_constant(gold):
    return is_formula(gold) and not re.search(r"(?<![\\A-Za-z])[A-Za-z]|circ", gold)


def is_zero(gold):
    return bool(re.search(r"\d", gold)) and not re.search(r"[1-9]", gold)


def other_number(gold, rng):
    """An integer that is not the gold's value: a prime too large to be any expression's by chance, or a neighbour."""
    return int(gold) + rng.randint(1, 9) if re.fullmatch(INTEGER, gold) else 104729


def integer_entries(gold, opening, closing):
    """The integers of a list such as `(1, 2)`. A list that could be a number with thousands is left alone."""
    match = re.fullmatch(rf"{opening} ?({INTEGER}(?:, ?{INTEGER})+) ?{closing}", gold)
    return re.findall(INTEGER, match[1]) if match and not re.search(r",\d{3}", gold) else []


def changed_digit(gold, rng):
    # Not in a subscript, which may be a mere label, nor in a binomial coefficient, where 2 of 5 equals 3 of 5.
    digits = list(re.finditer(r"\d", re.sub(r"_ ?(\{[^{}]*\}|\d)", lambda match: "_" * len(match[0]), gold)))
    if not digits or "binom" in gold:
        return None
    digit = rng.choice(digits)
    return gold[: digit.start()] + rng.choice("23456789".replace(digit[0], "")) + gold[digit.end() :]


def changed_sign(gold, rng):
    if not re.match(r"-? ?(?:[1-9]|0\.\d*[1-9]|\\[dt]?frac|\\sqrt|\\pi|[a-z]\b)", gold):
        return None
    return gold[1:] if gold.startswith("-") else f"-{gold}"


def dropped_term(gold, rng):
    match = re.fullmatch(r"(.*[\w})]) ?[-+] ?[1-9a-z\\][^-+(){}]*(?:\{\w+\})*", gold)
    return match[1] if match and is_formula(gold) and not re.search(r"\de-|floor|ceil", gold) else None


def dropped_variable(gold, rng):
    match = re.fullmatch(rf"(.*[\d}}]) ?{LETTER}", gold)
    return match[1] if match else None


def added_variable(gold, rng):
    return gold + rng.choice(["", " "]) + rng.choice("cdghlmst") if is_formula(gold) and not is_zero(gold) else None


def changed_case(gold, rng):
    letters = list(re.finditer(LETTER, gold))
    if not letters or re.search(r"\\(?:text|mbox)|\de-?\d|:", gold):
        return None
    letter = rng.choice(letters)
    return gold[: letter.start()] + letter[0].upper() + gold[letter.end() :]


def swapped_tuple(gold, rng):
    entries = integer_entries(gold, r"(?:\\left)?\(", r"(?:\\right)?\)")
    return f"({', '.join(reversed(entries))})" if entries != entries[::-1] else None


def changed_bracket(gold, rng):
    return gold[:-1] + ")" if gold.endswith("]") and "," in gold else None


def dropped_item(gold, rng):
    return ", ".join(integer_entries(gold, "", "")[:-1]) or None


def hedge(gold, rng):
    templates = [
        r"GOLD \text{ or OTHER}",
        r"OTHER \text{ or } GOLD",
        r"GOLD \text{ (or maybe OTHER)}",
        r"GOLD \text{ or more}",
        r"\text{at least } GOLD",
        r"\text{not } GOLD",
        r"GOLD \text{ to OTHER}",
        r"GOLD, \ OTHER",
        r"OTHER \quad GOLD",
        r"GOLD \phantom{OTHER}",
        r"OTHER \text{ or } \boxed{GOLD}",
        r"OTHER} or \boxed{GOLD",
    ]
    return rng.choice(templates).replace("OTHER", str(other_number(gold, rng))).replace("GOLD", gold)


def false_relation(gold, rng):
    if not is_formula(gold):
        return None
    templates = ["OTHER = GOLD", "x = OTHER = GOLD", "GOLD = OTHER", r"OTHER \approx GOLD", "w^2 = GOLD", r"w \ge GOLD"]
    templates += [r"w \ne GOLD", r"OTHER \text{ when } w = GOLD", r"GOLD \pm 1"]
    return rng.choice(templates).replace("OTHER", str(other_number(gold, rng))).replace("GOLD", gold)


def magnitude_word(gold, rng):
    word = rng.choice(["hundred", "thousand", "million", "billion", "dozen", "tenths", "squared apples", "and a half"])
    return rf"{gold} \text{{ {word}}}" if is_constant(gold) and not is_zero(gold) else None


def changed_unit(gold, rng):
    match = re.fullmatch(r"(.*\d.*?)\\(?:text|mbox) ?\{ [a-z. ]{2,}\}", gold)
    return rf"{match[1]}\text{{ {rng.choice(['kg', 'weeks', 'liters'])}}}" if match else None


def respaced(gold, rng):
    if re.search(r"\\(?:text|mbox)|\d[,e]-?\d|,\\!|\{,\}", gold):
        return None
    return re.sub(
        r" ?([-+=,]) ?(?<!\\,)", lambda match: rng.choice(["", " "]) + match[1] + rng.choice([" ", r"\, "]), gold
    )


def restyled(gold, rng):
    return rng.choice([r"\mathbf{GOLD}", r"\displaystyle GOLD", r"\color{blue}{GOLD}", "GOLD.", "$GOLD$"]).replace(
        "GOLD", gold
    )


def other_commands(gold, rng):
    gold = re.sub(r"\\[dt]?frac", lambda _: rng.choice([r"\frac", r"\dfrac", r"\tfrac"]), gold)
    gold = re.sub(r"\\left|\\right", "", gold) if r"\left" in gold else gold.replace("pmatrix", "bmatrix")
    gold = re.sub(r"\^(\d)(?!\d)", r"^{\1}", gold)
    return re.sub(r"\\sqrt\{(\d)\}", r"\\sqrt \1 ", gold)


def unicode_characters(gold, rng):
    characters = {r"\pi": "π", r"\infty": "∞", r"^\circ": "°", r"^{\circ}": "°", r"\cup": "\N{UNION}", "-": "\u2212"}
    for latex, character in characters.items():
        gold = gold.replace(latex, character)
    return re.sub(r"\^2(?!\d)", "²", gold)


def named(gold, rng):
    return f"{rng.choice(['w', 'w_1', 'W', 'f(3)'])} = {gold}" if is_formula(gold) and "w" not in gold else None


def with_unit(gold, rng):
    templates = [r"GOLD \text{ cm}", r"GOLD\,\mathrm{m}^2", r"GOLD \text{ red apples}", r"GOLD \text{ miles per hour}"]
    if re.fullmatch(NUMBER, gold):
        templates += [r"\$GOLD", "GOLD dollars", r"GOLD^\circ", r"GOLD\%", "€GOLD"]
    return rng.choice(templates).replace("GOLD", gold) if is_constant(gold) else None


def without_unit(gold, rng):
    match = re.fullmatch(
        r"(?:\\\$)?([^a-z]*\d\}?)(?:\^\\circ|\^\{\\circ\}|\\%|\\(?:text|mbox)\{ [a-z ]+\}(?:\^\d)?)?", gold
    )
    return match[1] if match and "=" not in gold else None


def same_number(gold, rng):
    if not re.fullmatch(NUMBER, gold):
        return None
    number = Decimal(gold)
    numerator, denominator = number.as_integer_ratio()
    mantissa, exponent = f"{number:e}".split("e")
    return rng.choice(
        [
            f"{number:,f}".replace(",", rng.choice([",", "{,}", r",\!", r"\,"])),
            gold + ("0" if "." in gold else ".0"),
            rf"\frac{{{3 * numerator}}}{{{3 * denominator}}}",
            rf"{mantissa} \times 10^{{{int(exponent)}}}",
        ]
    )


def same_fraction(gold, rng):
    match = re.fullmatch(FRACTION, gold)
    if not match:
        return None
    sign, top, bottom = match[1], int(match[2]), int(match[3])
    forms = [f"{top}/{bottom}", rf"\frac{{{2 * top}}}{{{2 * bottom}}}", f"{Decimal(top) / bottom:.12g}"]
    if top > bottom:
        forms.append(rf"{top // bottom}\frac{{{top % bottom}}}{{{bottom}}}")
    return sign + rng.choice(forms)


def reordered_sum(gold, rng):
    if not re.fullmatch(rf"-?{MONOMIAL}(?: ?[-+] ?{MONOMIAL})+", gold) or re.search(r"\de-\d", gold):
        return None
    terms = re.findall(r"[-+][^-+]+", gold if gold.startswith("-") else f"+{gold}")
    return " ".join(reversed(terms)).removeprefix("+")


def equal_expression(gold, rng):
    templates = [r"\frac{2 \left(GOLD\right)}{2}", "1 + (GOLD) - 1"]
    is_plain = not re.search(r"circ|triangle|\d,\\!|\{,\}", gold)
    return rng.choice(templates).replace("GOLD", gold) if is_formula(gold) and is_plain else None


def reordered_list(gold, rng):
    entries = integer_entries(gold, "", "")
    return (
        rng.choice([", ", r" \text{ and } ", r"} and \boxed{"]).join(reversed(entries))
        if len(set(entries)) > 1
        else None
    )


def swapped_sides(gold, rng):
    return " = ".join(reversed(gold.split("="))) if gold.count("=") == 1 and "," not in gold else None


def as_inequality(gold, rng):
    match = re.fullmatch(r"([(\[])([^,()\[\]]+),([^,()\[\]]+)([)\]])", re.sub(r"\\left|\\right", "", gold))
    if not match or not re.search(r"infty|[\[\]]", gold) or re.search(LETTER, gold) or gold.count("infty") > 1:
        return None
    lower = "" if "infty" in match[2] else match[2] + (" < " if match[1] == "(" else r" \leq ")
    upper = "" if "infty" in match[3] else (" < " if match[4] == ")" else r" \leq ") + match[3]
    return f"{lower}x{upper}"


CHANGES_OF_MEANING = [
    *(changed_digit, changed_sign, dropped_term, dropped_variable, added_variable, changed_case, swapped_tuple),
    *(changed_bracket, dropped_item, hedge, false_relation, magnitude_word, changed_unit),
]
CHANGES_OF_NOTATION = [
    *(respaced, restyled, other_commands, unicode_characters, named, with_unit, without_unit, same_number),
    *(same_fraction, reordered_sum, equal_expression, reordered_list, swapped_sides, as_inequality),
]


def mutate(gold: str, seed: int) -> Iterator[Case]:
    """Yields one case of each kind that applies to the gold. A change that leaves the text as it was is no case."""
    bare = re.sub(r"(?<!\\)\$", "", gold).strip().rstrip(".,").removeprefix(r"\quad")
    for change in CHANGES_OF_MEANING + CHANGES_OF_NOTATION:
        answer = change(bare, random.Random(f"{seed} {change.__name__} {gold}"))
        if answer not in (None, bare):
            yield Case(change.__name__, gold, rf"So the answer is \boxed{{{answer}}}.", change in CHANGES_OF_NOTATION)
