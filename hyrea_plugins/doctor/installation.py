"""Checks of what is installed."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec

import torch

from .. import hook
from ..errors import HyReaError
from ..patches import rows_of
from ..patches.row import Override, Patch, PrivateUse
from ..patches.vllm import SERVER_ROWS
from ..reward.grader import GRADER_SECONDS
from ..reward.pool import GraderProcess
from ..utils.frameworks import SUPPORTED, check_version, installed_trainer

Check = Callable[[], str]  # returns what it found, or raises an error that gives the remedy

_NEEDED_FOR = {
    "transformers": "anything",
    "peft": "LoRA",
    "llamafactory": "the cold start; the extra `sft` installs it",
    "vllm": "GRPO and serving; the extras `verl` and `easyr1` install it",
    "verl": "GRPO; install the extra `verl`, or EasyR1",
}
_ROW_WORDS = {Patch: "wrapped", Override: "overridden", PrivateUse: "private"}


def checks() -> dict[str, Check]:
    """The checks, by the name that is printed for each. A package that is not installed does not fail its check."""
    return {
        "start-up hook": _check_start_up_hook,
        "device": _check_device,
        "grader": _check_grader,
        **{package: partial(_check_package, package) for package in _NEEDED_FOR},
    }


def _check_start_up_hook() -> str:
    code = "import sys; sys.exit('hyrea_plugins.hook' not in sys.modules)"
    if subprocess.run([sys.executable, "-c", code], check=False).returncode:
        raise HyReaError("New processes do not get it. Install with pip, not with `--target` or through PYTHONPATH.")
    return f"live, from hyrea-plugins {version('hyrea-plugins')}"


def _check_device() -> str:
    if hook.in_cpu_mode():
        return "the CPU, as HYREA_DEVICE asks"
    if torch.cuda.is_available():
        return f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}, torch {torch.__version__}"
    if any(find_spec(package) for package in ("llamafactory", "verl", "vllm")):
        raise HyReaError(f"torch {torch.__version__} sees no GPU. To run on the CPU, set HYREA_DEVICE=cpu.")
    return "the CPU"


def _check_grader() -> str:
    GraderProcess(None, GRADER_SECONDS).check()
    return f"math-verify {version('math-verify')}, working"


def _check_package(package: str) -> str:
    if not find_spec(package):
        return f"not installed, and needed for {_NEEDED_FOR[package]}"
    return _check_trainer() if package == "verl" else _check_framework(package)


def _check_framework(framework: str) -> str:
    supported = ""
    if framework in SUPPORTED:
        check_version(framework)
        supported = f" (supported: {', '.join(SUPPORTED[framework])})"
    return f"{version(framework)}{supported}, {_check_patch_table(framework)}"


def _check_patch_table(framework: str) -> str:
    """Checks the framework's rows of the patch table, and counts them by kind."""
    rows = rows_of(framework)
    if framework == "vllm":
        rows += SERVER_ROWS  # an engine leaves these to the HTTP server
    hook.require_rows(framework, rows)
    counts = {word: sum(isinstance(row, row_type) for row in rows) for row_type, word in _ROW_WORDS.items()}
    by_kind = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    return f"all {len(rows)} symbols in place: {by_kind}"


def _check_trainer() -> str:
    """Checks whichever of upstream verl and EasyR1 is installed as `verl`."""
    verl = import_module("verl")
    required = ["vllm"]
    if torch.cuda.is_available() and not hook.in_cpu_mode():
        required.append("flash_attn")
    missing = [package for package in required if not find_spec(package)]
    if missing:
        raise HyReaError(f"GRPO also needs {' and '.join(missing)}. Install that.")
    if installed_trainer() == "verl":
        return _check_framework("verl")

    major, minor, *_ = version("omegaconf").split(".")
    if (int(major), int(minor)) >= (2, 4):
        raise HyReaError("EasyR1 cannot read a recipe with this omegaconf. Install 'omegaconf<2.4'.")
    return f"EasyR1 {verl.__version__}, {_check_patch_table('easyr1')}"
