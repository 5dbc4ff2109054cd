"""Runs the checks, and prints a line for each."""

import os
import warnings

from ..errors import HyReaError
from . import installation


def run_doctor(checkpoint: str | None) -> None:
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        failed = _run(installation.checks())
        if checkpoint is not None:
            from transformers.utils.logging import disable_progress_bar

            from . import agreement

            disable_progress_bar()
            failed += _run(agreement.checks(checkpoint))
    if failed:
        raise HyReaError(f"A HyRea job could not run here. See above: {', '.join(failed)}.")


def _run(checks: dict[str, installation.Check]) -> list[str]:
    failed = []
    for name, check in checks.items():
        try:
            found = check()
        except Exception as error:  # a framework that is broken can raise anything as it is imported
            cause = error if isinstance(error, HyReaError) else f"{error!r}. Install it again, at a supported version."
            found = f"PROBLEM: {cause}"
            failed.append(name)
        print(f"{name:26}{found}", flush=True)
    return failed
