"""Positions per second with and without the `hyrea` key, on the same weights, and against two other ways to decode.

Tokens are sampled, and the model is tuned to open about five spans in a response of each length.
"""

import argparse
import copy
import os
import tempfile
from functools import partial
from typing import Any

import torch

from benchmarks.decoding.baselines import cached_loop, resubmit
from benchmarks.support.common import SPEC, VOCABULARY, best_seconds, find_start_bias, make_model, set_start_bias
from hyrea_plugins.utils.devices import default_device
from hyrea_plugins.vllm_plugin import recorder
from tests.support.meter import Meter

PROMPT = 64
LOOPED = 2  # requests; the loop's speed does not depend on how many wait


def start_engine(model: Any, **options: Any) -> Any:
    from vllm import LLM

    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        dtype = str(model.dtype).removeprefix("torch.")
        options |= {"dtype": dtype, "max_model_len": 1024, "max_num_seqs": 64, "gpu_memory_utilization": 0.2}
        return LLM(folder, skip_tokenizer_init=True, **options)


def add_requests(llm: Any, prompts: torch.Tensor, length: int, record: bool) -> list[str]:
    from vllm import SamplingParams

    llm.reset_prefix_cache()
    names = [str(index) for index in range(len(prompts))]
    for name, prompt in zip(names, prompts.tolist(), strict=True):
        settings = SamplingParams(
            max_tokens=length, ignore_eos=True, extra_args=recorder.request_tag(name) if record else None
        )
        llm.llm_engine.add_request(name, {"prompt_token_ids": prompt}, settings)
    return names


def run_engine(llm: Any, prompts: torch.Tensor, length: int, record: bool = False) -> float:
    """Returns the spans per response."""
    names, spans = add_requests(llm, prompts, length, record), 0
    while llm.llm_engine.has_unfinished_requests():
        spans += sum(each.outputs[0].token_ids.count(SPEC.start_id) for each in llm.llm_engine.step() if each.finished)
    if record:
        llm.collective_rpc(recorder.TAKE_LATENTS, args=(names,))
    return spans / len(names)


def operations_per_step(llm: Any, prompts: torch.Tensor, record: bool = False) -> float:
    names, steps = add_requests(llm, prompts[:, :4], 32, record), 8
    for _ in range(2):  # the first round gets past the prefill
        with Meter() as meter:
            for _ in range(steps):
                llm.llm_engine.step()
    while llm.llm_engine.has_unfinished_requests():
        llm.llm_engine.step()
    if record:
        llm.collective_rpc(recorder.TAKE_LATENTS, args=(names,))
    return meter.operations.total() / steps


def measure(models: list[Any], engines: list[Any], batch: int, length: int, repeats: int) -> list[float]:
    (stock, hybrid), (stock_engine, engine, embeds_engine) = models, engines
    prompts = torch.randint(4, VOCABULARY, (batch, PROMPT), device=stock.device)
    settings = {"max_new_tokens": length, "do_sample": True, "top_k": 0, "attention_mask": torch.ones_like(prompts)}
    spans: list[float] = []
    jobs = {
        "stock": partial(run_engine, stock_engine, prompts, length),
        "ours": lambda: spans.append(run_engine(engine, prompts, length)),
        "recording": partial(run_engine, engine, prompts, length, record=True),
        "stock again": partial(run_engine, stock_engine, prompts, length),
        "stock generate": partial(stock.generate, prompts, **settings),
        "generate": partial(hybrid.generate, prompts, **settings),
    }
    others = {
        "resubmit": partial(resubmit, embeds_engine, stock, prompts, length),
        "loop": partial(cached_loop, stock, prompts[:LOOPED], length),
    }
    seconds = best_seconds(jobs, repeats, warm_up=False) | best_seconds(others, repeats if batch == 1 else 1, False)
    seconds["loop"] *= batch / len(prompts[:LOOPED])
    ratios = [seconds["stock"] / seconds[name] for name in ("ours", "recording", "stock again")]
    ratios += [seconds[name] / seconds["ours"] for name in others]
    return [sum(spans) / len(spans), *ratios, seconds["stock generate"] / seconds["generate"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2, help="at batch 64; smaller batches get three times as many")
    parser.add_argument("sizes", nargs="*", default=["1x64", "1x192", "64x64", "64x192"], metavar="BATCHxLENGTH")
    options = parser.parse_args()
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_LOGGING_LEVEL="ERROR")
    stock = make_model(device=default_device()).eval()
    hybrid = copy.deepcopy(stock)
    hybrid.config.hyrea = SPEC.to_key()
    engines = [start_engine(stock), start_engine(hybrid), start_engine(stock, enable_prompt_embeds=True)]
    engines[1].collective_rpc(recorder.START_RECORDING)

    prompts = torch.randint(4, VOCABULARY, (64, PROMPT))
    base = operations_per_step(engines[0], prompts)
    added = [operations_per_step(engines[1], prompts, record) - base for record in (False, True)]
    print(f"Operations added to a decode step: {added[0]:g}, or {added[1]:g} when recording")
    print("Batch  Length  Spans  vLLM / stock  recording  noise  / resubmitting  / a loop  generate / stock")
    for batch, length in (map(int, size.split("x")) for size in options.sizes):
        tune = partial(set_start_bias, bias=find_start_bias(stock, prompts.to(stock.device), length))
        for model in (stock, hybrid):
            tune(model)
        for llm in engines:
            llm.apply_model(tune)
        row = measure([stock, hybrid], engines, batch, length, options.repeats * (1 if batch >= 64 else 3))
        cells = (f"{value:{width}.2f}" for value, width in zip(row, (7, 14, 11, 7, 16, 10, 18), strict=True))
        print(f"{batch:5}{length:8}{''.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
