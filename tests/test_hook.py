"""The start-up hook costs other programs next to nothing, and reaches a model with no import of ours."""

import os
import subprocess
import sys


def run_python(code):
    environment = {name: value for name, value in os.environ.items() if name != "HYREA_DEVICE"}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    return result.stdout.split()


def test_an_unrelated_process_imports_next_to_nothing():
    loaded = set(run_python("import sys; print(*sys.modules)"))
    assert {name for name in loaded if name.startswith("hyrea")} == {"hyrea_plugins", "hyrea_plugins.hook"}
    assert not {"torch", "numpy", "transformers"} & loaded


def test_a_checkpoint_decodes_with_no_import_of_ours_and_nothing_of_the_cpu_mode_loads(checkpoint):
    code = f"""
import sys, torch, transformers, vllm.config, vllm.platforms
model = transformers.AutoModelForCausalLM.from_pretrained({checkpoint!r})
key = model.config.hyrea
print(model.generate(torch.tensor([[key["start_id"]]]), max_new_tokens=3)[0, -1].item() == key["end_id"])
print(any(name.startswith("hyrea_plugins.cpu") for name in sys.modules))
"""
    assert run_python(code)[-2:] == ["True", "False"]
