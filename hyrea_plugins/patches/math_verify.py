"""What HyRea uses privately in math-verify. It changes nothing there."""

from .row import PrivateUse, Row

ROWS: list[Row] = [
    PrivateUse(
        "math_verify.parser:parse_latex_cached",
        reason="The public `parse` drops what looks like a unit, and reads part of a text that it cannot read whole.",
        until="`parse` has a mode that reads all of a text or fails.",
    ),
]
