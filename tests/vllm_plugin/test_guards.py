"""A HyRea checkpoint is never served without feedback."""

import os
import pickle
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig

from hyrea_plugins.method.spec import Spec
from hyrea_plugins.vllm_plugin import checks, recorder
from hyrea_plugins.vllm_plugin.feedback import Feedback
from tests.support import engines, tiny


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"speculative_config": {"method": "ngram", "num_speculative_tokens": 2}}, "speculative decoding"),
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


def test_an_unknown_runner_is_refused():
    with pytest.raises(ValueError, match="GPU model runners"):
        checks.check_runner(dict)


BREAKAGES = {
    "0.99.0 is installed": "import hyrea_plugins.utils.frameworks as v; v.version = lambda _: '0.99.0'",
    "could not wrap": "sys.modules['hyrea_plugins.vllm_plugin.checks'] = None",
    "which is not there": "from hyrea_plugins import patches; [setattr(p, 'symbol', 'Gone') for p in patches.PATCHES"
    " if 'VllmConfig' in p.symbol]",
}


@pytest.mark.parametrize(
    "cause", ["could not wrap", *(pytest.param(c, marks=pytest.mark.slow) for c in BREAKAGES if "wrap" not in c)]
)
def test_a_broken_plugin_stops_only_hyrea_checkpoints(checkpoint, plain_checkpoint, tmp_path, cause):
    code = f"""
import sys; {BREAKAGES[cause]}
from vllm import LLM
llm = LLM({plain_checkpoint!r}, dtype="float32", max_model_len=64)
print("Served", len(llm.generate("Hi")))
LLM({checkpoint!r}, dtype="float32", max_model_len=64)
"""
    output = tiny.run([sys.executable, "-c", code], tmp_path, status=1)
    assert "Served 1" in output
    assert cause in output


def test_sglang_is_refused(checkpoint):
    with pytest.raises(ValueError, match="SGLang cannot"):
        exec("load(folder)", {"__name__": "sglang.srt", "load": AutoConfig.from_pretrained, "folder": checkpoint})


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


@pytest.mark.parametrize(("recording", "most"), [(False, 12), (True, 20)])
def test_a_decode_step_reads_nothing_back_and_adds_few_operations(recording, most):
    """Tensors on the meta device have no values, so any step that needed one on the host would fail."""
    model = SimpleNamespace(get_hidden_size=lambda: 8, get_vocab_size=lambda: 20, dtype=torch.bfloat16)
    config = SimpleNamespace(model_config=model, scheduler_config=SimpleNamespace(max_num_seqs=4))
    feedback, operations = Feedback(Spec(1, 2, 3, 2), config, torch.device("meta")), []
    request = SimpleNamespace(req_id="a", sampling_params=SimpleNamespace(extra_args=recorder.request_tag("a")))
    if recording:
        feedback.recorder.start()
    feedback.track(SimpleNamespace(finished_req_ids=(), scheduled_new_reqs=[request]))

    class Count(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            operations.extend([] if operator.is_view else [operator])
            return operator(*args, **(kwargs or {}))

    for tokens in (5, 2):  # a prefill, and then a decode step
        ids, starts, sampled = (torch.empty(size, dtype=torch.int32, device="meta") for size in (tokens, 3, (2, 1)))
        hidden, logits = (torch.empty(size, dtype=model.dtype, device="meta") for size in ((tokens, 8), (2, 20)))
        inputs = torch.empty_like(hidden)
        operations.clear()
        with Count():
            feedback.feed(["a", "b"], starts, ids, hidden, inputs)
            feedback.constrain(logits)
            feedback.overrule(sampled[:, 0])
            feedback.keep(hidden, ids, sampled)
    assert most - 8 < len(operations) <= most


def test_a_missing_vector_is_an_error():
    with pytest.raises(ValueError, match=r"no vector .* \[1\]"):
        recorder.unpack_latents(([], b""), 3, [7, 8, 9], 8, None)
