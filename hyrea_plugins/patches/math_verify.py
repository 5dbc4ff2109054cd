"""What HyRea changes in math-verify and its LaTeX parser.

Only our grader's subprocess applies these rows, so other users of math-verify get the stock code.
"""

from .row import Patch, Row

ROWS: list[Row] = [
    Patch(
        "latex2sympy2_extended.antlr_parser:PSParser.AtomContext",
        wrapper="hyrea_plugins.reward.corrections:add_missing_gamma_method",
        reason="With antlr 4.9, which omegaconf requires, the parser lacks `FUNC_GAMMA` and fails on every percentage.",
        until="latex2sympy2_extended regenerates its parser for antlr 4.9, or omegaconf accepts antlr 4.13.",
        upstream="https://github.com/huggingface/latex2sympy2_extended/pull/2",  # which added the method
    ),
    Patch(
        "math_verify.grader:sympy_numeric_eq",
        wrapper="hyrea_plugins.reward.corrections:compare_numbers_strictly",
        reason="It rounds to 6 places, so all small values are equal, inside lists, intervals and equations too.",
        until="`verify` takes a relative tolerance.",
        upstream="https://github.com/huggingface/Math-Verify/issues/21",
    ),
]
