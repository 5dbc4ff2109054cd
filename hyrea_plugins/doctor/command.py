"""Runs the checks of `hyrea doctor`, and prints a line for each."""

import os
import warnings

from ..errors import HyReaError
from . import installation

_NAME_WIDTH = 26


def run_doctor(checkpoint: str | None) -> None:
    """Checks the installation and, given a checkpoint, how each engine decodes it. Raises if any check fails."""
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        failed = _run_checks(installation.checks())
        if checkpoint is not None:
            from transformers.utils.logging import disable_progress_bar

            from . import agreement

            disable_progress_bar()
            failed += _run_checks(agreement.checks(checkpoint))
    if failed:
        raise HyReaError(f"A HyRea job could not run here. See above: {', '.join(failed)}.")


def _run_checks(checks: dict[str, installation.Check]) -> list[str]:
    """Prints each check's outcome, and returns the names of those that failed."""
    failed = []
    for name, check in checks.items():
        try:
            outcome = check()
        except HyReaError as error:
            outcome = f"FAILED: {error}"
            failed.append(name)
        except Exception as error:  # a broken framework can raise anything as it is imported
            outcome = f"FAILED: {error!r}. Install it again, at a supported version."
            failed.append(name)
        print(f"{name:{_NAME_WIDTH}}{outcome}", flush=True)
    return failed
