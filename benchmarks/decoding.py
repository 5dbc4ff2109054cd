"""Positions per second with and without the `hyrea` key, on the same weights, in vLLM and in `model.generate`."""

import copy
import os
import tempfile
from functools import partial
from typing import Any

import torch
from common import SPEC, VOCABULARY, best_seconds, make_model

from hyrea_plugins.vllm_plugin import recorder

PROMPT, RESPONSE = 16, 96


def start_engine(model: Any) -> Any:
    from vllm import LLM

    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        settings = {"max_model_len": PROMPT + RESPONSE, "max_num_seqs": 64, "enable_prefix_caching": False}
        return LLM(folder, skip_tokenizer_init=True, gpu_memory_utilization=0.2, **settings)


def run_engine(llm: Any, prompts: torch.Tensor, record: bool = False) -> None:
    from vllm import SamplingParams

    names = [str(index) for index in range(len(prompts))]
    tags = [recorder.tag(name) if record else None for name in names]
    settings = [SamplingParams(max_tokens=RESPONSE, ignore_eos=True, extra_args=tag) for tag in tags]
    llm.generate([{"prompt_token_ids": prompt} for prompt in prompts.tolist()], settings, use_tqdm=False)
    if record:
        llm.collective_rpc(recorder.TAKE, args=(names,))


def main() -> None:
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_LOGGING_LEVEL="ERROR")
    stock = make_model().eval()
    with torch.no_grad():  # one constant coordinate, which gives each response a few spans
        stock.model.embed_tokens.weight[:, 0] = 20
        stock.lm_head.weight[SPEC.start_id, 0] = 0.28
    hybrid = copy.deepcopy(stock)
    hybrid.config.hyrea = SPEC.to_key()
    stock_engine, hybrid_engine = start_engine(stock), start_engine(hybrid)
    hybrid_engine.collective_rpc(recorder.START)

    print("batch  spans   vLLM  vLLM, recording  model.generate   (speed / stock's)")
    for batch in (1, 64):
        prompts = torch.randint(4, VOCABULARY, (batch, PROMPT))
        settings = {
            "max_new_tokens": RESPONSE,
            "do_sample": True,
            "top_k": 0,
            "attention_mask": torch.ones_like(prompts),
        }
        jobs = {
            "stock engine": partial(run_engine, stock_engine, prompts),
            "engine": partial(run_engine, hybrid_engine, prompts),
            "recording": partial(run_engine, hybrid_engine, prompts, record=True),
            "stock generate": partial(stock.generate, prompts, **settings),
            "generate": partial(hybrid.generate, prompts, **settings),
        }
        spans = (jobs["generate"]() == SPEC.start_id).sum().item() / batch
        seconds = best_seconds(jobs, repeats=4)
        engine, recording = (seconds["stock engine"] / seconds[name] for name in ("engine", "recording"))
        generate = seconds["stock generate"] / seconds["generate"]
        print(f"{batch:5}{spans:7.1f}{engine:7.2f}{recording:17.2f}{generate:16.2f}")


if __name__ == "__main__":
    main()
