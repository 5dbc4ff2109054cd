"""A checkpoint saved on this stack means the same on each other stack that the Makefile has built."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

from tests.support import tiny

STACKS = [path.parent for path in Path(__file__).parents[2].glob(".venv*/ready") if path.parent != Path(sys.prefix)]
READ = """
import json, sys, torch, transformers, hyrea_plugins
found = []
for folder in sys.argv[1:]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    chat = [{"role": "user", "content": "Is it 12? <start-latent><latent><end-latent> Then we add two."}]
    ids = tokenizer.encode(tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False))
    logits = model.lm_head(hyrea_plugins.latent_hidden_states(model, torch.tensor([ids])))[0, -1]
    found.append([ids, logits.tolist()])
    model.save_pretrained(folder + "-again")
    tokenizer.save_pretrained(folder + "-again")
json.dump(found, open("found.json", "w"))
"""


def read(python, folders, tmp_path):
    tiny.run([python, "-c", READ, *folders], tmp_path, PYTHONPATH="")
    return [(ids, torch.tensor(logits)) for ids, logits in json.loads((tmp_path / "found.json").read_text())]


@pytest.mark.parametrize("stack", STACKS, ids=lambda stack: stack.name)
def test_the_same_prompt_ids_and_logits_there_and_back(settings, tmp_path, stack):
    from tests.support import sft

    folders = []
    for options in ({}, {"model_type": "llama", "rope_scaling": {"rope_type": "yarn", "factor": 2.0}}):
        base = tiny.save(tmp_path / f"base{len(folders)}", *tiny.plain_model(**options))
        folders.append(str(sft.run(settings, model_name_or_path=base, output_dir=f"{base}-trained", template="qwen")))
    control = Path(shutil.copytree(folders[0], tmp_path / "control"), "config.json")
    control.write_text(control.read_text().replace("500.0", "10000.0"))  # as 4.57 reads what stock 5 saves

    *there, misread = read(stack / "bin" / "python", [*folders, control.parent], tmp_path)
    here = read(sys.executable, [*(f"{folder}-again" for folder in folders), *folders], tmp_path)
    for (ids, logits), (expected_ids, expected) in zip(there * 2, here, strict=True):
        assert ids == expected_ids
        assert (logits - expected).abs().max() < 1e-4
    assert (misread[1] - here[0][1]).abs().max() > 1e-2
