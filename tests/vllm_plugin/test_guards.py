"""A HyRea checkpoint is never served without feedback."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig

from hyrea_plugins.vllm_plugin import worker
from tests.support import engines


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pipeline_parallel_size": 2}, "pipeline parallelism"),
        ({"kv_transfer_config": {"kv_connector": "NixlConnector", "kv_role": "kv_both"}}, "KV connector"),
        ({"enable_prompt_embeds": True}, "prompt embeddings"),
        ({"scheduler_cls": "mine.Scheduler"}, "custom scheduler"),
        ({"hf_overrides": {"layer_types": ["sliding_attention"] * 2}}, "sliding-window"),
    ],
)
def test_inexact_features_are_refused(checkpoint, options, cause):
    if torch.cuda.device_count() == 1 and "pipeline_parallel_size" in options:
        pytest.skip("needs two GPUs")
    with pytest.raises(ValueError, match=cause):
        engines.start(checkpoint, **options)


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("method", "eagle", "speculative decoding by the method 'eagle'"),
        ("method", "draft_model", "speculative decoding by the method 'draft_model'"),
        ("rejection_sample_method", "synthetic", "synthetic rejection sampling"),
    ],
)
@engines.needs_ngram_drafts
def test_other_kinds_of_speculation_are_refused(checkpoint, setting, value, cause):
    """The setting is changed afterwards, since vLLM would first look for a draft model."""
    arguments = engines.vllm.EngineArgs(checkpoint, dtype="float32", speculative_config=dict(engines.NGRAM_DRAFTS))
    config = arguments.create_engine_config()
    setattr(config.speculative_config, setting, value)
    with pytest.raises(ValueError, match=cause):
        config.__post_init__()


def test_an_unknown_runner_is_refused():
    with pytest.raises(ValueError, match="GPU model runners"):
        worker.identify_runner(dict)


OTHER_VERSION = """
from hyrea_plugins.utils import frameworks
frameworks.version = lambda package: "0.99.0"
"""
BROKEN_INSTALL = """
import sys
sys.modules["hyrea_plugins.vllm_plugin.checks"] = None
"""
MOVED_CONFIG = """
from dataclasses import replace
from hyrea_plugins.patches.vllm import ROWS
ROWS[:] = [replace(row, target=row.target.replace(":VllmConfig.", ":Gone.")) for row in ROWS]
"""
# What breaks the plugin, and what the error then says.
BREAKAGES = [
    pytest.param(BROKEN_INSTALL, "could not wrap", id="broken install"),
    pytest.param(OTHER_VERSION, "0.99.0 is installed", id="other version", marks=pytest.mark.slow),
    pytest.param(MOVED_CONFIG, "Gone.__post_init__, which is not there", id="moved config", marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("breakage", "cause"), BREAKAGES)
def test_a_broken_plugin_stops_only_hyrea_checkpoints(checkpoint, plain_checkpoint, tmp_path, breakage, cause):
    assert cause in engines.refusal_after(breakage, checkpoint, plain_checkpoint, tmp_path)


def test_sglang_is_refused(checkpoint):
    sglang_globals = {"__name__": "sglang.srt", "load": AutoConfig.from_pretrained, "folder": checkpoint}
    with pytest.raises(ValueError, match="SGLang cannot"):
        exec("load(folder)", sglang_globals)


def test_a_worker_without_the_package_cannot_read_the_engines_config(checkpoint, tmp_path):
    config = engines.vllm.EngineArgs(checkpoint, dtype="float32").create_engine_config()
    command = [sys.executable, "-I", "-S", "-c", "import pickle, sys; pickle.load(sys.stdin.buffer)"]
    result = subprocess.run(command, input=pickle.dumps(config.additional_config), capture_output=True, cwd=os.sep)
    assert b"No module named 'hyrea_plugins'" in result.stderr


def test_the_model_card_names_the_package(checkpoint, plain_checkpoint, tmp_path):
    assert "needs hyrea-plugins" in Path(checkpoint, "README.md").read_text()
    assert not Path(plain_checkpoint, "README.md").exists()
    (tmp_path / "README.md").write_text("Mine.\n")
    for _ in range(2):
        AutoConfig.from_pretrained(checkpoint).save_pretrained(tmp_path)
    assert (tmp_path / "README.md").read_text() == "Mine.\n" + Path(checkpoint, "README.md").read_text()
