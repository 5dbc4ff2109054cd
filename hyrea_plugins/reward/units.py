"""The words and signs around a number: which of them are decoration, and when two sets of them conflict."""

import re
from typing import NamedTuple

from .notation import LONE_LETTER, WORD
from .plain_verdict import spelling

# The spellings of each unit, with its name first. Plurals in -s need no entry. Case counts in up to three letters.
_UNIT_SPELLINGS = """
    millimeter millimetre mm, centimeter centimetre cm, decimeter dm, meter metre m, kilometer kilometre km,
    nanometer nm, micron um, angstrom, inch inches in, foot feet ft, yard yd, mile mi, acre, hectare ha, parsec pc,
    kpc, Mpc, AU, milligram mg, gram gm g, kilogram kilo kg, ounce oz, pound lb GBP, ton tonne, mole mol,
    milliliter millilitre ml mL, liter litre L l, gallon gal, quart qt, pint, cup, cc,
    nanosecond ns, microsecond us, millisecond ms, second sec s, minute min, hour hr h, day, week, month, year yr,
    am AM, pm PM, dollar USD, cent, euro EUR, yen, yuan, rupee Rs, percent, degree deg, radian rad, kelvin K, unit,
    newton N, kN, joule J, kJ, erg, eV, keV, MeV, GeV, calorie cal, kcal, watt W, mW, kW, MW, kWh, volt V, mV, kV,
    ampere amp A, mA, ohm, tesla T, hertz Hz, kHz, MHz, GHz, pascal Pa, kPa, MPa, GPa, atm, dB, KB, MB, GB, TB
"""
_UNITS = {spelling: entry.split()[0] for entry in _UNIT_SPELLINGS.split(",") for spelling in entry.split()}
_CURRENCIES = ("dollar", "euro", "pound", "yen", "rupee")
_MODIFIERS = ("square", "cubic", "per")
_REWORDINGS = {
    **dict.fromkeys(("^2", "sq", "squared"), "square"),
    **dict.fromkeys(("^3", "cu", "cubed"), "cubic"),
    **dict.fromkeys(("/", "^-1", "a", "an"), "per"),
    "^-2": "per square",
    "^-3": "per cubic",
    "mph": "mile per hour",
    "kph": "kilometer per hour",
    "C": "celsius",
    "F": "fahrenheit",
}
_MAGNITUDES = {"dozen": 12, "hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")

_PLURAL = re.compile(r"(?=.*[aeiouy])[a-z]{2,}[^su]s|children|people|.*men|teeth|mice|geese|dice|fish|sheep|deer")
# Words that change, bound or doubt a number. With one of them, a phrase is no decoration, whatever its noun.
_MEANINGFUL = re.compile(
    r"""
      (?: zero | one | two | three | four | five | six | seven | eight? | nine? | ten | eleven | twel[fv]e? | twen
        | thir | forty | fif | hundred | thousand | [a-z]+illion | dozen | lakh | crore | grand | gross
        | [a-z]+illiard | myriad | googol (?: plex )? )
      (?: teen | ty | tie )? (?: th | d | fold )? s?
    | half | halves | quarter | twice | double d? | triple d? | factorials? | root | power | itself     # arithmetic
    | negatives? | minus | plus | mod | modulo | equals
    | or | and | nor | not | no | none | never | but | if | unless | else | except | either | versus    # logic
    | is | are | was | does | has | seems | this | as | than | to | at | by | from | always | wrong | incorrect
    | more | less | fewer | most | least | over | under | above | below | max | maximum | minimum       # bounds
    | too | extra | short | off | (?: high | low | larg | small | great | fast | slow | tall | short | long ) er
    | maybe | perhaps | \w+ (?: bly | ately | ghly | kely | arly ) | approx | ish | unsure | some\w+    # doubt
    | (?: north | south | east | west ) \w* | \w*clockwise | \w+wards? | up | down                      # direction
    | ago | before | after | earlier | later | BCE? | AD | (?: in | de ) crease\w* | gain | loss | profit
    """,
    re.VERBOSE,
)
_MAX_WORDS = 6

_LEADING_CURRENCY = re.compile(rf"(?P<sign>[-+]?) ?{WORD}\.? ?(?P<amount>[-\d.].*|\\frac.*)")
_WORD_WITH_POWER = rf"{WORD}(?:\^(?:-?[123]|\{{-?[123]\}}))?"
_TRAILING_WORDS = re.compile(
    rf"(?:(?P<opening>\( ?)|/ ?)?{_WORD_WITH_POWER}(?:(?:[ /.-]|\\cdot)*{_WORD_WITH_POWER})*(?(opening) ?\))"
)
_TOKEN = re.compile(r"(?<=\\text\{)[A-Za-z]+|/|\^\{?-?\d")
_DEGREE_SIGN = re.compile(r"\^\\circ ?")
_TRIGONOMETRY = re.compile(r"\\(?:sin|cos|tan|cot|sec|csc)")


class Quantity(NamedTuple):
    """A value, and the words that stood around it, each unit under its name."""

    value: str
    words: list[str]


def read_quantity(text: str) -> Quantity:
    """Takes a currency sign, a degree sign and the closing words off a tidy text. `4 million` stays in the value."""
    words = []
    currency = _LEADING_CURRENCY.fullmatch(text)
    if currency and _name(currency[2]) in _CURRENCIES:
        text = currency["sign"] + currency["amount"]
        words.append(_name(currency[2]))
    if spelling(text, has_words=True) in _NUMBER_WORDS:
        text = str(_NUMBER_WORDS.index(spelling(text, has_words=True)))
    value, closing_words = _split_off_words(text)
    value = re.sub(r"(?<=\d \\text\{)[A-Za-z]{2,}", lambda word: _name(word[0]), value)  # the hr of 2 hr 40 min
    while closing_words and closing_words[0] in _MAGNITUDES:
        value = rf"({value}) \cdot {_MAGNITUDES[closing_words.pop(0)]}"
    if _DEGREE_SIGN.search(value) and not _TRIGONOMETRY.search(value):
        value = _DEGREE_SIGN.sub(" ", value).strip()
        words.append("degree")
    if closing_words[:1] == words:  # $5 dollars
        words = []
    return Quantity(value, words + closing_words)


def words_agree(gold: Quantity, answer: Quantity) -> bool:
    """Whether the words are the same, or else are decoration that does not conflict."""
    if gold.words == answer.words:
        return True
    if not (_is_decoration(gold) and _is_decoration(answer)):
        return False
    if not gold.words or not answer.words:
        return True
    shorter, longer = sorted((gold.words, answer.words), key=len)
    if shorter[0] in _CURRENCIES and shorter == longer[:1]:  # $5 per hour
        return True
    gold_nouns = _nouns(gold.words)
    answer_nouns = _nouns(answer.words)
    return _measure(gold.words) == _measure(answer.words) and (gold_nouns <= answer_nouns or answer_nouns <= gold_nouns)


def is_meaningful(word: str) -> bool:
    """Whether the word changes, bounds or doubts a number beside it."""
    return _MEANINGFUL.fullmatch(word) is not None or _MEANINGFUL.fullmatch(word.lower()) is not None


def _split_off_words(text: str) -> tuple[str, list[str]]:
    for start in re.finditer(rf"(?:[(/] ?)?{WORD}", text):
        value = text[: start.start()].strip()
        first_word = start[1]
        # A lone upright letter is a variable, as in 2+7\mathrm{i}, unless it is a unit and follows a number.
        is_unit = (first_word in _UNITS or value.endswith(r"\circ")) and not LONE_LETTER.search(value)
        has_value = re.search(r"[\w)]", re.sub(WORD, "", value))
        if has_value and (len(first_word) > 1 or is_unit) and _TRAILING_WORDS.fullmatch(text, start.start()):
            tokens = [token.replace("{", "") for token in _TOKEN.findall(text, start.start())]
            return value, " ".join(map(_name, tokens)).split()
    return text, []


def _name(word: str) -> str:
    if len(word) > 3:
        word = word.lower()
    singular = word.removesuffix("s") if len(word) > 2 else word
    return _REWORDINGS.get(word) or _UNITS.get(word) or _UNITS.get(singular) or word


def _is_decoration(quantity: Quantity) -> bool:
    """Whether the words are a unit or a counted noun, perhaps with others that describe it, such as `red apples`."""
    words = quantity.words
    if len(words) > 1 and words[0] in ("more", "fewer"):  # the answer to "How many more apples?"
        words = words[1:]
    if len(words) > _MAX_WORDS or any(len(word) == 1 or is_meaningful(word) for word in words):
        return False
    if len(words) > 1 and words[0] in _CURRENCIES and words[1] in _UNITS:  # the K of $5K is no kelvin
        return False
    if any(word in _UNITS for word in words):
        return True
    if "square" in words or "cubic" in words:  # of the number itself
        return False
    return not words or quantity.value == "1" or any(_PLURAL.fullmatch(word) for word in words)


def _measure(words: list[str]) -> list[str]:
    """The units in their order, and then the modifiers, whose place differs between `square cm` and `cm^2`."""
    return [word for word in words if word in _UNITS] + sorted(word for word in words if word in _MODIFIERS)


def _nouns(words: list[str]) -> set[str]:
    return {word.removesuffix("s") for word in words if word not in _UNITS and word not in _MODIFIERS}
