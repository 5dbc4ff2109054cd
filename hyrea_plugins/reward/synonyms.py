"""The characters and LaTeX commands that mean the same, and the one spelling that stands for each group."""

import re
import unicodedata

DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212\uff0d"  # what word processors and PDFs make of a minus

_FULL_WIDTH_CHARACTERS = [chr(code) for code in range(0xFF01, 0xFF5F)]
_GREEK_LETTERS = [chr(code) for code in range(0x3B1, 0x3CA)]
PLAIN_CHARACTERS = str.maketrans(
    {
        **{char: unicodedata.normalize("NFKC", char) for char in _FULL_WIDTH_CHARACTERS},
        **{char: rf"\{unicodedata.name(char).split()[-1].lower()} " for char in _GREEK_LETTERS},
        **dict.fromkeys(DASHES, "-"),
        "\N{GREEK SMALL LETTER LAMDA}": r"\lambda ",
        "\N{RIGHT SINGLE QUOTATION MARK}": "'",
        "\N{PRIME}": "'",
    }
)

# Each spelling, and its synonyms, with a space between two.
_SYNONYMS = {
    "": r"\left \right \big \Big \bigg \Bigg \bigl \bigr \Bigl \Bigr \biggl \biggr \! \phantom{-} \phantom-"
    r" \displaystyle \textstyle \large \Large \huge \Huge \bf \it o'clock",
    " ": r"\, \; \: \( \) \[ \] $ ~ \thinspace \enspace",
    r"\frac": r"\dfrac \tfrac \cfrac \nicefrac",
    r"\binom": r"\dbinom \tbinom",
    r"\cdot ": r"· ⋅ × \times",
    r"\dots ": r"… ... \ldots \cdots \dotsb \dotsc",
    r"\infty ": "∞ inf infinity Infinity",
    r"\pi ": "pi Pi",
    r"\sqrt ": "√",
    r"\le ": r"≤ ⩽ <= \leq \leqslant",
    r"\ge ": r"≥ ⩾ >= \geq \geqslant",
    r"\ne ": r"≠ \neq \not=",
    r"\approx ": r"≈ \sim \simeq about About approximately Approximately",
    r"\pm ": "± +/-",
    r"\in ": "∈",
    r"\cup ": "\N{UNION}",
    r"\emptyset ": r"∅ \varnothing \{\}",
    r"\mathbb{R}": "\N{DOUBLE-STRUCK CAPITAL R}",
    r"^\circ ": r"° ^° ^{°} ^{\circ} \degree ^\degree",
    r"\\": r"\\",  # a matrix's line break, listed so that its second backslash starts no command
    r"\text{": r"{\rm",
    "i": r"\imath",
    r"\{": r"\lbrace",
    r"\}": r"\rbrace",
    r"\epsilon ": r"\varepsilon",
    r"\phi ": r"\varphi",
    "<": r"\lt",
    ">": r"\gt",
    "(": r"\langle",
    ")": r"\rangle",
    "|": r"\vert \lvert \rvert \mid",
    "/": r"÷ \div",
    "^": "**",
    "'": r"^\prime ^{\prime}",
    r"\text{ percent}": r"\% % pct percentage",
    r"\text{ dollar }": r"\$",
    r"\text{ cent}": "¢",
    r"\text{ euro }": r"€ \euro",
    r"\text{ pound }": r"£ \pounds",
    r"\text{ yen }": "¥",
    r"\text{ rupee }": "₹",
    r"\text{ yuan }": "元",
    r"\text{ units}": "个",
    r"\text{ ohm}": "\N{GREEK CAPITAL LETTER OMEGA} \N{OHM SIGN}",
}
_SPELLINGS = {synonym: spelling for spelling, synonyms in _SYNONYMS.items() for synonym in synonyms.split()}
# The synonyms that have a space in them.
_SPELLINGS |= {"\\ ": " ", r"\phantom -": "", "per cent": "percent", " != ": r" \ne ", r"^{ \circ }": r"^\circ "}


def _whole(synonym: str) -> str:
    """A pattern for the synonym that matches no part of a longer word or command."""
    before = r"(?<![\\A-Za-z])" if synonym[0].isalpha() else ""
    after = "(?![A-Za-z])" if synonym[-1].isalpha() else ""
    return before + re.escape(synonym) + after


_SYNONYM = re.compile("|".join(map(_whole, _SPELLINGS)))


def replace_synonyms(text: str) -> str:
    return _SYNONYM.sub(lambda match: _SPELLINGS[match[0]], text)
