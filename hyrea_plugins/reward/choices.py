"""Reads a choice's letter, alone or before its text: `B`, `(B)`, `B. 14` or `\\textbf{(B)} 14`."""

import re
from typing import NamedTuple

from .notation import without_word_marks

_CHOICE = re.compile(
    r"""
    (?: \\text\{ (?i: option | choice | answer ) \} :? [ ]? )?
    \(? [ ]? (?: \\text\{ )? (?P<letter> [A-Z] ) \}? [ ]?
    (?: \)? | (?: \) [.:]? | [.:] ) [ ]? (?P<text> .+ ) )
    """,
    re.VERBOSE,
)
# In the text after a letter. Capitals also stand in `vitamin C`, `20 °C`, `A cell` and `I and II`, which are no labels.
_ANOTHER_CHOICE = re.compile(
    r"""
      ^ (?: [\^*/,&|+] | (?: or | and | but | maybe | to [ ] [\dA-Z]+ ) \b ) | phantom
    | ^ \W* [A-HJ] [A-J\W]* $
    | (?<! [\w(] ) \(? [A-Ja-e] \) | (?<! \S ) [A-H] [.:] [ ]
    | (?: [,;/&] | \b (?i: or | and | also | maybe | perhaps | \w+bly | else | option | choice | answer | is | be ) )
      [ ]? (?<! \w ) [A-HJ] \b
    | \b or [ ] [a-e] $
    """,
    re.VERBOSE,
)


class Choice(NamedTuple):
    letter: str
    text: str  # empty if the letter stands alone

    @property
    def names_another(self) -> bool:
        """Whether the text goes on to a second letter, as in `A) B)` or `(A) or C`."""
        return _ANOTHER_CHOICE.search(without_word_marks(self.text)) is not None


def read_choice(answer: str) -> Choice | None:
    """Returns the choice that a tidy answer starts with, or None if it starts with none."""
    match = _CHOICE.fullmatch(answer)
    return Choice(match["letter"], match["text"] or "") if match else None
