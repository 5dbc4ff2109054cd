"""Checks of what is installed. Each returns what it found, or raises an error that gives the remedy."""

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
from ..reward.grader import GRADER_SECONDS
from ..reward.pool import GraderProcess
from ..transformers_plugin.guard import require_vllm
from ..utils.frameworks import SUPPORTED, check_version, installed_trainer

Check = Callable[[], str]


def checks() -> dict[str, Check]:
    found: dict[str, Check] = {"start-up hook": _start_up_hook, "device": _device, "grader": _grader}
    frameworks: dict[str, tuple[Check, str]] = {
        "transformers": (partial(_patched, "transformers"), "anything"),
        "peft": (partial(_patched, "peft"), "LoRA"),
        "llamafactory": (partial(_patched, "llamafactory"), "the cold start; the extra `sft` installs it"),
        "vllm": (_vllm, "GRPO and serving; the extras `verl` and `easyr1` install it"),
        "verl": (_trainer, "GRPO; install the extra `verl`, or EasyR1"),
    }
    for name, (check, use) in frameworks.items():
        found[name] = check if find_spec(name) else partial(str, f"not installed, and needed for {use}")
    return found


def _start_up_hook() -> str:
    code = "import sys; sys.exit('hyrea_plugins.hook' not in sys.modules)"
    if subprocess.run([sys.executable, "-c", code], check=False).returncode:
        raise HyReaError("New processes do not get it. Install with pip, not with `--target` or through PYTHONPATH.")
    return f"live, from hyrea-plugins {version('hyrea-plugins')}"


def _device() -> str:
    if hook.in_cpu_mode():
        return "the CPU, as HYREA_DEVICE asks"
    if torch.cuda.is_available():
        return f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}, torch {torch.__version__}"
    if any(map(find_spec, ("llamafactory", "verl", "vllm"))):
        raise HyReaError(f"torch {torch.__version__} sees no GPU. To run on the CPU, set HYREA_DEVICE=cpu.")
    return "the CPU"


def _grader() -> str:
    GraderProcess(None, GRADER_SECONDS).check()
    return f"math-verify {version('math-verify')}, working"


def _patched(project: str) -> str:
    if project in SUPPORTED:
        check_version(project)
    hook.require(project)
    return f"{version(project)}, {_hooks(project)}"


def _hooks(project: str) -> str:
    supported = f" (supported: {', '.join(SUPPORTED[project])})" if project in SUPPORTED else ""
    return f"all {len(rows_of(project))} hooks live{supported}"


def _vllm() -> str:
    require_vllm()
    return f"{version('vllm')}, {_hooks('vllm')}"


def _trainer() -> str:
    verl = import_module("verl")
    needs = ["vllm"] if hook.in_cpu_mode() or not torch.cuda.is_available() else ["vllm", "flash_attn"]
    if missing := [name for name in needs if find_spec(name) is None]:
        raise HyReaError(f"GRPO also needs {' and '.join(missing)}. Install that.")
    if installed_trainer() == "verl":
        return _patched("verl")
    if tuple(map(int, version("omegaconf").split(".")[:2])) >= (2, 4):
        raise HyReaError("EasyR1 cannot read a recipe with this omegaconf. Install 'omegaconf<2.4'.")
    hook.require("easyr1")
    return f"EasyR1 {verl.__version__}, {_hooks('easyr1')}"
