"""Starts vLLM on a tiny model. It runs on a GPU if there is one."""

import contextlib
import copy
import gc
import os
import sys

import pytest
import torch

from tests.support import tiny
from tests.support.cases import Cases, make_model

vllm = pytest.importorskip("vllm")
IS_VLLM_0_11 = vllm.__version__.startswith("0.11.")
ON_GPU = torch.cuda.is_available()
# Drafts from any earlier use of the last token, so that a random model gets many, both right and wrong.
NGRAM_DRAFTS = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_min": 1, "prompt_lookup_max": 3}
needs_ngram_drafts = pytest.mark.skipif(
    vllm.__version__.startswith("0.24.") and os.environ.get("VLLM_USE_V2_MODEL_RUNNER") == "1",
    reason="this vLLM's runner V2 has no n-gram drafts",
)


def start(folder, **options):
    options = {"dtype": "float32", "max_model_len": 96, "max_num_seqs": 16, "gpu_memory_utilization": 0.1, **options}
    return vllm.LLM(str(folder), block_size=16, **copy.deepcopy(options))  # vLLM adds to the dicts that it is given


@contextlib.contextmanager
def running(folder, **options):
    """An engine that is shut down afterwards."""
    llm = start(folder, **options)
    try:
        yield llm
    finally:
        llm.llm_engine.engine_core.shutdown()
        del llm
        gc.collect()


def submit(llm, prompts, params, **options):
    """vLLM's own result for each prompt, which is a list of token ids."""
    return llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], params, use_tqdm=False, **options)


def complete(llm, prompts, params, **options):
    """The token ids of all responses, in one list."""
    requests = submit(llm, prompts, params, **options)
    return [list(output.token_ids) for request in requests for output in request.outputs]


def greedy(cases, **settings):
    """Sampling parameters for each case, with that case's token limit."""
    return [vllm.SamplingParams(temperature=0, max_tokens=limit, **settings) for limit in cases.limits]


def log_probs(output):
    """The log-probability that vLLM reports for each token of a response."""
    tokens = zip(output.token_ids, output.logprobs, strict=True)
    return torch.tensor([candidates[token].logprob for token, candidates in tokens])


def saved_cases(folder, **options):
    """Saves a tiny HyRea model in the folder, and returns its decoding cases."""
    model, tokenizer = make_model(**options)
    tiny.save(folder, model, tokenizer)
    return Cases(model, tokenizer)


def refusal_after(breakage, checkpoint, plain_checkpoint, folder):
    """Runs the code `breakage` in a new process, which must then serve the plain model and fail on the HyRea one.

    Returns what the process printed after it had served the plain model.
    """
    code = f"""{breakage}
from vllm import LLM
llm = LLM({plain_checkpoint!r}, dtype="float32", max_model_len=64)
print("Served", len(llm.generate("Hi")), flush=True)
LLM({checkpoint!r}, dtype="float32", max_model_len=64)
"""
    output = tiny.run([sys.executable, "-c", code], folder, status=1)
    assert "Served 1" in output, output[-6000:]
    return output.partition("Served 1")[2]
