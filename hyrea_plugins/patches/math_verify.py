"""What HyRea changes in math-verify, and relies on there."""

from .row import Patch, Row

ROWS: list[Row] = [
    Patch(
        "latex2sympy2_extended.antlr_parser:PSParser.AtomContext",
        wrapper="hyrea_plugins.reward.verdict:atom_context",
        reason="With antlr 4.9, which omegaconf requires, the LaTeX parser lacks a method and fails on every percentage.",
        until="TODO",
    ),
    Patch(
        "math_verify.grader:sympy_numeric_eq",
        wrapper="hyrea_plugins.reward.verdict:numeric_eq",
        reason="It takes all small values for equal, inside lists, intervals and equations too.",
        until="TODO",
    ),
]
