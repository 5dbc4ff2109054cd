"""Starts vLLM on a tiny model. It runs on a GPU if there is one."""

import contextlib
import gc

import pytest
import torch

from tests.support import tiny
from tests.support.cases import Cases, make_model

vllm = pytest.importorskip("vllm")
IS_OLD = vllm.__version__.startswith("0.11.")
ON_GPU = torch.cuda.is_available()


def start(folder, **options):
    options = {"dtype": "float32", "max_model_len": 96, "max_num_seqs": 16, "gpu_memory_utilization": 0.1, **options}
    return vllm.LLM(str(folder), block_size=16, **options)


@contextlib.contextmanager
def running(folder, **options):
    llm = start(folder, **options)
    try:
        yield llm
    finally:
        llm.llm_engine.engine_core.shutdown()
        del llm
        gc.collect()


def submit(llm, prompts, settings, **options):
    return llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], settings, use_tqdm=False, **options)


def complete(llm, prompts, settings, **options):
    return [list(output.token_ids) for each in submit(llm, prompts, settings, **options) for output in each.outputs]


def greedy(cases, **settings):
    return [vllm.SamplingParams(temperature=0, max_tokens=limit, **settings) for limit in cases.limits]


def log_probs(output):
    return torch.tensor([entry[token].logprob for token, entry in zip(output.token_ids, output.logprobs, strict=True)])


def saved_cases(folder, **options):
    model, tokenizer = make_model(**options)
    tiny.save(folder, model, tokenizer)
    return Cases(model, tokenizer)
