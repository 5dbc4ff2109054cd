"""The patch table: every symbol of another project that HyRea wraps, overrides or uses privately.

There is one module for each framework, with a list named `ROWS`. `row.py` explains the kinds of row, and
`cpu/patches.py` adds those of the CPU mode.
"""

from importlib import import_module

from ..hook import in_cpu_mode
from .row import Row

FRAMEWORKS = (
    "torch",
    "torch-fsdp",
    "deepspeed",
    "transformers",
    "peft",
    "math-verify",
    "llamafactory",
    "vllm",
    "easyr1",
    "verl",
)


def rows_of(framework: str) -> list[Row]:
    """A framework's rows, in the order in which they are applied."""
    rows: list[Row] = []
    if framework in FRAMEWORKS:
        rows += import_module(f"{__name__}.{framework.replace('-', '_')}").ROWS
    if in_cpu_mode():
        from ..cpu.patches import cpu_rows_of

        rows += cpu_rows_of(framework)
    return rows
