import importlib.metadata
import importlib.util
import os
import subprocess
import sys
from itertools import chain

import pytest

from hyrea_plugins import hook
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.patches.row import Patch
from hyrea_plugins.utils.frameworks import installed_trainer
from tests.support import tiny


def python(code):
    environment = {name: value for name, value in os.environ.items() if name != "HYREA_DEVICE"}
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True
    ).stdout


def test_an_unrelated_process_imports_next_to_nothing():
    loaded = python("import sys; print(*sys.modules)").split()
    assert {name for name in loaded if name.startswith("hyrea")} == {
        f"hyrea_plugins{x}" for x in ("", ".hook", ".patches")
    }
    assert not {"torch", "numpy", "transformers"} & set(loaded)


def test_a_checkpoint_decodes_with_no_import_of_ours_and_nothing_of_the_cpu_mode_loads(checkpoint):
    code = f"""
import sys, torch, transformers, vllm.config, vllm.platforms
model = transformers.AutoModelForCausalLM.from_pretrained({checkpoint!r})
key = model.config.hyrea
print(model.generate(torch.tensor([[key["start_id"]]]), max_new_tokens=3)[0, -1].item() == key["end_id"])
print(any(name.startswith("hyrea_plugins.cpu") for name in sys.modules))
"""
    assert python(code).split()[-2:] == ["True", "False"]


def test_each_row_of_the_table_is_live(tmp_path):
    vllm = {"0.11": ["old vllm"], "0.24": ["new vllm", "vllm 0.24"], "0.36": ["new vllm"]}
    libraries = ["torch", "transformers", "peft", "accelerate", "ray", "llamafactory", "vllm"]
    known = {*libraries, *chain(*vllm.values()), "math-verify", "easyr1", "verl"}
    assert {patch.project for patch in hook.table()} <= known
    projects = [*filter(importlib.util.find_spec, libraries), "math-verify", installed_trainer()]
    projects += vllm[importlib.metadata.version("vllm")[:4]]
    code = f"from hyrea_plugins import hook; hook.require(*{projects}); print(len(hook.applied), 'applied')"
    assert " applied" in tiny.run([sys.executable, "-c", code], tmp_path)


def test_a_symbol_that_has_moved_stops_only_our_jobs(monkeypatch):
    monkeypatch.setattr(hook, "table", lambda: [Patch("colours", "colorsys:gone", "os:getcwd", "A test.")])
    monkeypatch.setattr(hook, "_watched", {})
    hook.install()
    assert importlib.import_module("colorsys").rgb_to_hsv(0, 0, 0) == (0, 0, 0)
    with pytest.raises(HyReaError, match="colorsys:gone"):
        hook.require("colours")
