"""vLLM's part of the patch table holds, is complete, and stops a HyRea engine when a symbol has gone."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hyrea_plugins import hook, vllm_plugin
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.patches.row import Override
from hyrea_plugins.patches.vllm import ENGINE_ROWS, ROWS, RUNNER_ROWS, SERVER_ROWS
from hyrea_plugins.vllm_plugin.compat import RUNNER_V1, RUNNER_V2, installed_release
from tests.support import engines

# Each of our subclasses, and the classes of vLLM that it extends.
BASES = {
    "HyReaRunnerV1": [f"{RUNNER_V1}:GPUModelRunner"],
    "HyReaRunnerV2": [f"{RUNNER_V2}:GPUModelRunner"],
    "HyReaSampler": ["vllm.v1.sample.sampler:Sampler", "vllm.v1.worker.gpu.sample.sampler:Sampler"],
    "HyReaModelState": ["vllm.v1.worker.gpu.model_states.default:DefaultModelState"],
    "HyReaGrammar": ["vllm.v1.structured_output.backend_types:StructuredOutputGrammar"],
    "HyReaDetokenizer": ["vllm.v1.engine.detokenizer:BaseIncrementalDetokenizer"],
    "HyReaVerifier": ["vllm.v1.worker.gpu.spec_decode.rejection_sampler:RejectionSampler"],
    "HyReaRequest": ["vllm.v1.request:Request"],
}

# Renames a method and its calls as vLLM's modules are imported, so that stock vLLM still works.
RENAME = r"""
import re
from importlib.machinery import SourceFileLoader

original_get_code = SourceFileLoader.get_code

def get_code(loader, name):
    if not name.startswith({modules!r}):
        return original_get_code(loader, name)
    source = re.sub(r"(def |self\.|super\(\)\.){method}\b", r"\1renamed", loader.get_source(name))
    return compile(source, loader.path, "exec")

SourceFileLoader.get_code = get_code
"""


@pytest.mark.parametrize("row", [*ROWS, *SERVER_ROWS], ids=lambda row: row.target)
def test_each_row_holds(row):
    hook.require_rows("vllm", [row])


def our_subclasses():
    """The methods of each class in the plugin that derives from a class named `base`."""
    methods = {}
    for path in Path(vllm_plugin.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef) and "base" in map(ast.unparse, node.bases):
                methods[node.name] = [member.name for member in node.body if isinstance(member, ast.FunctionDef)]
    return methods


def test_every_method_that_we_override_has_a_row():
    methods = our_subclasses()
    assert methods.keys() == BASES.keys()
    overridden = {f"{base}.{method}" for name, bases in BASES.items() for base in bases for method in methods[name]}
    rows = [*ENGINE_ROWS, *SERVER_ROWS, *RUNNER_ROWS[RUNNER_V1], *RUNNER_ROWS[RUNNER_V2]]
    assert overridden <= {row.target for row in rows if isinstance(row, Override)}


@pytest.mark.parametrize("runner", installed_release().runners)
def test_a_runner_that_has_vanished_fails_the_check(monkeypatch, runner):
    hook.require("vllm")
    monkeypatch.setitem(sys.modules, runner, None)
    with pytest.raises(HyReaError, match=f"{runner}:GPUModelRunner"):
        hook.require("vllm")


def test_the_front_end_imports_no_runner_and_leaves_cuda_alone(checkpoint):
    """It runs outside the CPU mode, whose rows import vLLM's worker."""
    code = f"""
import sys, torch
from vllm.transformers_utils.config import get_config
get_config({checkpoint!r}, trust_remote_code=False)
print("vllm.v1.core.sched.scheduler" in sys.modules)
print({RUNNER_V1!r} in sys.modules or {RUNNER_V2!r} in sys.modules)
print(torch.cuda.is_initialized())
"""
    environment = {name: value for name, value in os.environ.items() if name != "HYREA_DEVICE"}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    has_checked, has_runner, has_cuda = result.stdout.split()[-3:]
    assert (has_checked, has_runner, has_cuda) == ("True", "False", "False")


@pytest.mark.slow
def test_a_renamed_scheduler_hook_stops_only_a_hyrea_engine(checkpoint, plain_checkpoint, tmp_path):
    rename = RENAME.format(modules="vllm.v1.core.sched.", method="_update_after_schedule")
    refusal = engines.refusal_after(rename, checkpoint, plain_checkpoint, tmp_path)
    assert "Scheduler._update_after_schedule, which is not there" in refusal


@pytest.mark.slow
@pytest.mark.parametrize("runner", installed_release().runners)
def test_a_renamed_runner_method_stops_only_a_hyrea_engine(checkpoint, plain_checkpoint, tmp_path, monkeypatch, runner):
    method = {RUNNER_V1: "_update_states", RUNNER_V2: "finish_requests"}[runner]
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", "1" if runner == RUNNER_V2 else "0")
    rename = RENAME.format(modules=runner, method=method)
    refusal = engines.refusal_after(rename, checkpoint, plain_checkpoint, tmp_path)
    assert f"{runner}:GPUModelRunner.{method}, which is not there" in refusal
