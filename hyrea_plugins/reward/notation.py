"""Rewrites an answer in one spelling of LaTeX. Only layout is dropped: every number, letter and word stays.

There, each word has a `\\text{}` of its own, so `\\mbox{ 5 square cm}` is `5 \\text{square} \\text{cm}`.
"""

import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache

from .brackets import group_end
from .synonyms import PLAIN_CHARACTERS, replace_synonyms

FUNCTIONS = r"(?:arc)?(?:sin|cos|tan|cot|sec|csc)|sinh|cosh|tanh|ln|log|exp|sqrt|max|min"
WORD = r"\\text\{([A-Za-z]+)\}"
LONE_LETTER = re.compile(r"(?<![\\A-Za-z])[A-Za-z](?![A-Za-z])")

# Each comment gives an example, before and after.
_DOUBLED_BACKSLASH = re.compile(r"\\\\(?=[A-Za-z]{2})")  # \\frac -> \frac, in a text that was escaped twice
_SUPERSCRIPT = re.compile("[⁰¹²³⁴-⁹⁺⁻]+")  # 10⁻⁷ -> 10^{-7}
_FRACTION_CHARACTER = re.compile("[¼-¾⅐-⅞]")  # ½ -> \frac{1}{2}
_MARKED_THOUSANDS = re.compile(r"(?<=\d)(?<!\b0)(?:,\\!|\{,\}) ?(?=\d{3}(?!\d))")  # 1,\!250 or 1{,}250 -> 1250
_DECIMAL_COMMA = re.compile(r"(?<=\d)\{,\}(?=\d)|(?<=^0),(?=\d{3,}$)")  # 2{,}5 -> 2.5, or 0,125 -> 0.125

_STYLE = re.compile(  # \mathbf{5} -> 5
    r"\\(?:math(?:bf|it|sf)|boldsymbol|bm|pmb|boxed|fbox|underline|(?:text)?color(?:box)?\{[A-Za-z]+\}) ?(?=\{)"
)
_COLOR_OR_SPACE = re.compile(r"\\color\{[A-Za-z]+\}|\\hspace\{[\d.]+ ?[a-z]{2}\}")
_TEXT = re.compile(r"\\(?:text(?:bf|it|rm|sf|tt|normal)?|mbox|mathrm|operatorname|emph) ?(?=\{)")
_LETTERS = re.compile(r"\\text\{[A-Za-z]+\}|\\[A-Za-z]+|(?P<word>[A-Za-z]+)")
_BARE_WORDS = re.compile(  # 5 apples -> 5 \text{apples}. Other runs of letters, such as 4ab, are products.
    r"""
      \\ (?: text | begin | end ) \{ [A-Za-z]+ \} | \\ [A-Za-z]+            # these stay as they are
    | (?P<words>
          (?<! [A-Za-z] ) (?: and | or | [yY]es | [nN]o | [oO]dd ) (?! [A-Za-z] ) | (?<= [ ] ) at (?= [ ] \w [ ]? = )
        | ^ [A-Z]{3,} $                                                    # an order, such as CBAD
        | (?: \b (?= [a-z]* [aeiouy] | [A-Z] ) [A-Za-z][a-z]{3,}           # a long word,
            | (?<= \d [ ] ) (?! and ) [a-z]{3} (?= [ ] [a-z]{4} )          # the red of 5 red apples,
            | (?P<short>                                                   # or a short unit after a number,
                (?: (?<= \d ) | (?<= [\d}] [ ] ) ) (?: [ckm]m | kg | mph )
              | (?<= [\d}] [ ] ) (?: per | men | day | min | sq | ft | lbs? | oz | hrs? | m[lL] | m/s )
              ) (?! [ ]? [-+*=(}] )
          ) \b (?: [ /] [A-Za-z]+ \b )*                                    # and the words after it
      )
    """,
    re.VERBOSE,
)
_HALF_OF_DAY = re.compile(  # 2 P.M. -> 2 \text{pm}
    r"(?<=[^A-Za-z])[apAP]\. ?[mM]\b\.?|(?:(?<=\d )|(?<=:\d\d))[ap]m\b|(?:(?<=\d)|(?<=\d ))[AP]M\b"
)
_ORDINAL = re.compile(r"(?<=\d)(?:\^(\{)?)?\\text\{(?:st|nd|rd|th)\}(?(1)\})|(?<=\d)\^\{th\}")  # 8^{th} -> 8
_MICRO = re.compile(r"(?<=[\d ])\\mu ?\\text\{(?=[a-zA-Z]\})")  # \mu\text{m} -> \text{um}
_TEMPERATURE = re.compile(r"(?<=\\circ) ?([CF])$")  # 8^\circ C -> 8^\circ \text{C}
_FUNCTION_NAME = re.compile(  # np.arcsin(x) -> \arcsin(x), or sin x -> \sin x
    rf"(?<![\\A-Za-z])(?:np\.)?({FUNCTIONS})(?= ?\()|(?<![\\A-Za-z{{])(sin|cos|tan|ln|log|sqrt)(?![A-Za-z])"
)
_UPRIGHT_FUNCTION = re.compile(r"\\(?:operatorname|mathrm)\{(sin|cos|tan|ln|log|exp|arc[a-z]{3})\}")  # -> \sin
_INVERSE_FUNCTION = re.compile(r"\\(sin|cos|tan|cot|sec|csc) ?\^\{-1\}")  # \sin^{-1} -> \arcsin
_WIDE_SPACE = re.compile(r"\\q?quad")
_WIDE_SPACE_IN_LIST = re.compile(r"(?<=[\w})\]]) ?\\q?quad ?(?=[\w(-]|\\(?!text|q?quad|approx))")  # 3 \quad 8 -> 3, 8
_FINAL_PUNCTUATION = re.compile(r"(?: ?[.,])+$")

_SPACED_THOUSANDS = re.compile(r"(?<=\d)(?<![_^]\d) (?=\d{3}(?![\d/]))")  # 12 500 -> 12500, but not \log_2 128
_GROUPED_NUMBER = re.compile(r"(?<![\d,.])[1-9]\d{0,2}(?:,\d{3})+(?!\d|,\S)")  # 12,500 -> 12500
_MIXED_NUMBER = re.compile(r"(?<![\d._^])(\d+) (\d+)/(\d+)")  # 2 1/2 -> 2\frac{1}{2}
_E_NOTATION = re.compile(  # 4.5e-07 -> 4.5 \cdot 10^{-7}
    r"""
    (?<! [\w.] )
    (?P<mantissa> \d+ (?: \.\d* )? | \.\d+ )
    [eE] \+? (?P<sign> -? ) 0* (?P<exponent> \d+ )
    (?! [\w.] )
    """,
    re.VERBOSE,
)
_REPEATING_DECIMAL = re.compile(  # 0.1\overline{6} -> \frac{1}{6}
    r"""
    (?<! \d ) (?P<whole> \d{0,50} ) \. (?P<fixed> \d{0,50} )
    \\ (?: overline | bar ) [ ]? (?: \{ (?P<repeating> \d{1,50} ) \} | (?P<digit> \d ) )
    """,
    re.VERBOSE,
)
_CHOOSE = re.compile(r"\{([^{}]+)\\choose([^{}]+)\}")  # {5 \choose 2} -> \binom{5}{2}
_OVER = re.compile(r"\{([^{}]+)\\over(?![a-z])([^{}]+)\}")  # {1 \over 2} -> \frac{1}{2}
_X_AS_TIMES = re.compile(r"(?<=\d) x (?=10\^)")  # 2 x 10^3 -> 2 \cdot 10^3
_SIGNED_POWER = re.compile(r"\^ ?(-\d+)")  # 10^-7 -> 10^{-7}
_TAKES_ARGUMENTS = re.compile(r"(?P<two>\\frac|\\binom)|\\sqrt ?(?:\[[^\[\]]*\])?|\^(?= ?\()")
_UNBRACED_ARGUMENT = re.compile(r"\\[A-Za-z]+|\w")
_UNBRACED_ROOT = re.compile(r"\d+(?:\.\d+)?|\\[A-Za-z]+|\w")


@lru_cache(maxsize=4096)
def tidy(text: str) -> str:
    """Returns the answer in the one spelling. Each step relies on those before it."""
    text = _rewrite_characters(text)
    text = _rewrite_groups(text, _STYLE, lambda content: content)
    text = _rewrite_synonyms(text)
    text = _mark_words(text)
    text = _simplify_layout(text)
    text = _rewrite_numbers(text)
    return _brace_arguments(text)


def without_word_marks(text: str) -> str:
    """Returns a tidy text with its words as plain letters."""
    return re.sub(WORD, r"\1", text)


def _rewrite_characters(text: str) -> str:
    text = " ".join(text.translate(PLAIN_CHARACTERS).split())
    if r"\begin" not in text:
        text = _DOUBLED_BACKSLASH.sub(r"\\", text)
    text = _MARKED_THOUSANDS.sub("", text)
    text = _DECIMAL_COMMA.sub(".", text)
    text = _SUPERSCRIPT.sub(_superscript_to_latex, text)
    return _FRACTION_CHARACTER.sub(_fraction_character_to_latex, text)


def _rewrite_groups(text: str, command: re.Pattern[str], rewrite: Callable[[str], str]) -> str:
    """Replaces each `\\command{content}` with `rewrite(content)`, from the last to the first, so inner ones first."""
    for match in reversed(list(command.finditer(text))):
        end = group_end(text, match.end())
        if end is not None:
            before = text[: match.start()]
            space = " " if before[-1:].isalpha() else ""  # it ends a command, as in \pi\mathbf{r}
            text = before + space + rewrite(text[match.end() + 1 : end - 1]) + text[end:]
    return text


def _rewrite_synonyms(text: str) -> str:
    text = replace_synonyms(text)
    text = _COLOR_OR_SPACE.sub(" ", text)
    text = " ".join(text.split())
    text = _UPRIGHT_FUNCTION.sub(r"\\\1 ", text)
    text = _FUNCTION_NAME.sub(r"\\\1\2", text)
    text = _INVERSE_FUNCTION.sub(r"\\arc\1", text)
    return _HALF_OF_DAY.sub(lambda match: rf"\text{{ {match[0][0].lower()}m}}", text)


def _mark_words(text: str) -> str:
    text = _rewrite_groups(text, _TEXT, _mark_all_letters)
    text = _BARE_WORDS.sub(_mark_bare_words, text)
    return " ".join(text.split())


def _mark_bare_words(match: re.Match[str]) -> str:
    value_before = match.string[: match.start()].rpartition("=")[2]
    is_product = match["short"] and LONE_LETTER.search(value_before)  # the cm of a + 3cm
    return _mark_all_letters(match[0]) if match["words"] and not is_product else match[0]


def _mark_all_letters(text: str) -> str:
    return _LETTERS.sub(lambda match: rf"\text{{{match[0]}}}" if match["word"] else match[0], text)


def _simplify_layout(text: str) -> str:
    text = _WIDE_SPACE_IN_LIST.sub(_comma_unless_after_word, text)
    text = " ".join(_WIDE_SPACE.sub(" ", text).split())
    text = _FINAL_PUNCTUATION.sub("", text)
    text = _ORDINAL.sub("", text)
    text = _MICRO.sub(r" \\text{u", text)
    return _TEMPERATURE.sub(r" \\text{\1}", text)


def _comma_unless_after_word(match: re.Match[str]) -> str:
    return " " if re.search(f"{WORD}$", match.string[: match.start()]) else ", "


def _rewrite_numbers(text: str) -> str:
    text = _SPACED_THOUSANDS.sub("", text)
    text = _GROUPED_NUMBER.sub(_join_unless_in_brackets, text)
    text = _MIXED_NUMBER.sub(r"\1\\frac{\2}{\3}", text)
    text = _E_NOTATION.sub(r"\g<mantissa> \\cdot 10^{\g<sign>\g<exponent>}", text)
    text = _X_AS_TIMES.sub(r" \\cdot ", text)
    text = _SIGNED_POWER.sub(r"^{\1}", text)
    text = _CHOOSE.sub(r"\\binom{\1}{\2}", text)
    text = _OVER.sub(r"\\frac{\1}{\2}", text)
    return _REPEATING_DECIMAL.sub(_repeating_decimal_to_latex, text)


def _join_unless_in_brackets(match: re.Match[str]) -> str:
    """In brackets, a comma parts coordinates."""
    before = match.string[: match.start()]
    depth = sum(map(before.count, ("(", "[", r"\{"))) - sum(map(before.count, (")", "]", r"\}")))
    return match[0] if depth else match[0].replace(",", "")


def _brace_arguments(text: str) -> str:
    """Rewrites `\\frac12`, `\\sqrt 2`, `\\sqrt(2)` and `2^(n)` with braces."""
    for command in reversed(list(_TAKES_ARGUMENTS.finditer(text))):
        done = text[: command.end()].rstrip()
        rest = text[command.end() :]
        for _ in range(2 if command["two"] else 1):
            rest = rest.lstrip()
            unbraced = (_UNBRACED_ARGUMENT if command["two"] else _UNBRACED_ROOT).match(rest)
            if rest.startswith(("{", "(")) and (end := group_end(rest, 0)):
                done += f"{{{rest[1 : end - 1].strip()}}}"
                rest = rest[end:]
            elif unbraced:
                done += f"{{{unbraced[0]}}}"
                rest = rest[unbraced.end() :]
        text = done + rest
    return text


def _superscript_to_latex(match: re.Match[str]) -> str:
    exponent = unicodedata.normalize("NFKC", match[0]).translate(PLAIN_CHARACTERS)
    return f"^{{{exponent}}}"


def _fraction_character_to_latex(match: re.Match[str]) -> str:
    numerator, denominator = unicodedata.normalize("NFKC", match[0]).split("\N{FRACTION SLASH}")
    return rf"\frac{{{numerator}}}{{{denominator}}}"


def _repeating_decimal_to_latex(match: re.Match[str]) -> str:
    repeating = match["repeating"] or match["digit"]
    fixed_part = Fraction(f"0{match['whole']}.{match['fixed']}0")
    nines = 10 ** len(repeating) - 1
    repeating_part = Fraction(int(repeating), nines * 10 ** len(match["fixed"]))
    value = fixed_part + repeating_part
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"
