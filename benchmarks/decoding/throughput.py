"""Compares decoding speed with and without the `hyrea` key, on the same weights, and with two other ways to decode.

Tokens are sampled, and the model is tuned to open about five spans in a response of each length.
"""

from __future__ import annotations

import argparse
import copy
import os
import tempfile
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

import torch

from benchmarks.decoding.baselines import cached_loop, resubmit
from benchmarks.support.models import FIRST_TEXT_ID, SPEC, VOCAB_SIZE, find_start_bias, make_model, set_start_bias
from benchmarks.support.timing import Job, best_seconds
from hyrea_plugins.utils.devices import default_device
from hyrea_plugins.vllm_plugin import recorder
from tests.support.meter import Meter

if TYPE_CHECKING:
    from transformers import PreTrainedModel
    from vllm import LLM

PROMPT_LENGTH = 64
FULL_BATCH = 64
LOOPED_REQUESTS = 2  # the loop's speed does not depend on how many wait, so only these are timed
METERED_STEPS = 8


@dataclass(frozen=True)
class Decoders:
    """The same weights in transformers and in vLLM, with and without the `hyrea` key."""

    stock_model: PreTrainedModel
    hyrea_model: PreTrainedModel
    stock_engine: LLM
    hyrea_engine: LLM
    embeddings_engine: LLM  # stock, and takes its prompts as embeddings

    @classmethod
    def start(cls) -> Decoders:
        stock_model = make_model(device=default_device()).eval()
        hyrea_model = copy.deepcopy(stock_model)
        hyrea_model.config.hyrea = SPEC.to_key()
        stock_engine = start_engine(stock_model)
        hyrea_engine = start_engine(hyrea_model)
        embeddings_engine = start_engine(stock_model, enable_prompt_embeds=True)
        hyrea_engine.collective_rpc(recorder.START_RECORDING)
        return cls(stock_model, hyrea_model, stock_engine, hyrea_engine, embeddings_engine)

    def tune(self, prompts: torch.Tensor, length: int) -> None:
        """Makes every copy open about five spans in a response of this length."""
        bias = find_start_bias(self.stock_model, prompts.to(self.stock_model.device), length)
        for model in (self.stock_model, self.hyrea_model):
            set_start_bias(model, bias)
        for llm in (self.stock_engine, self.hyrea_engine, self.embeddings_engine):
            llm.apply_model(partial(set_start_bias, bias=bias))


class Result(NamedTuple):
    """All but `spans` are ratios of positions per second. Where only one side is named, ours in vLLM is the other."""

    spans: float  # per response
    over_stock: float
    recording_over_stock: float
    stock_over_stock: float  # the timing noise
    over_resubmitting: float
    over_loop: float
    generate_over_stock: float


def start_engine(model: PreTrainedModel, max_model_len: int = 1024, **options: object) -> LLM:
    from vllm import LLM

    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return LLM(
            folder,
            skip_tokenizer_init=True,
            dtype=str(model.dtype).removeprefix("torch."),
            max_model_len=max_model_len,
            max_num_seqs=FULL_BATCH,
            gpu_memory_utilization=0.2,
            **options,
        )


def random_prompts(count: int, device: torch.device | str = "cpu") -> torch.Tensor:
    return torch.randint(FIRST_TEXT_ID, VOCAB_SIZE, (count, PROMPT_LENGTH), device=device)


def add_requests(llm: LLM, prompts: torch.Tensor, length: int, record: bool) -> list[str]:
    """Queues a request for each prompt on an empty prefix cache, and returns their names."""
    from vllm import SamplingParams

    llm.reset_prefix_cache()
    names = [str(index) for index in range(len(prompts))]
    for name, prompt in zip(names, prompts.tolist(), strict=True):
        tag = recorder.request_tag(name) if record else None
        params = SamplingParams(max_tokens=length, ignore_eos=True, extra_args=tag)
        llm.llm_engine.add_request(name, {"prompt_token_ids": prompt}, params)
    return names


def finish_requests(llm: LLM, names: list[str], record: bool) -> float:
    """Runs the requests to their end and takes any recorded latents. Returns the mean spans per response."""
    span_count = 0
    while llm.llm_engine.has_unfinished_requests():
        for output in llm.llm_engine.step():
            if output.finished:
                span_count += output.outputs[0].token_ids.count(SPEC.start_id)
    if record:
        llm.collective_rpc(recorder.TAKE_LATENTS, args=(names,))
    return span_count / len(names)


def run_engine(llm: LLM, prompts: torch.Tensor, length: int, record: bool = False) -> float:
    """Decodes `length` positions for each prompt. Returns the mean spans per response."""
    names = add_requests(llm, prompts, length, record)
    return finish_requests(llm, names, record)


def operations_per_step(llm: LLM, prompts: torch.Tensor, record: bool = False) -> float:
    """Returns how many tensor operations a decode step launches."""
    short_prompts = prompts[:, :4]
    names = add_requests(llm, short_prompts, 4 * METERED_STEPS, record)  # none finishes while it is metered
    for _ in range(2):  # the first round gets past the prefill, and only the second counts
        with Meter() as meter:
            for _ in range(METERED_STEPS):
                llm.llm_engine.step()
    finish_requests(llm, names, record)
    return meter.operations.total() / METERED_STEPS


def measure(decoders: Decoders, batch_size: int, length: int, repeats: int) -> Result:
    prompts = random_prompts(batch_size, decoders.stock_model.device)
    sampling = {"max_new_tokens": length, "do_sample": True, "top_k": 0, "attention_mask": torch.ones_like(prompts)}
    spans: list[float] = []
    jobs: dict[str, Job] = {
        "stock": partial(run_engine, decoders.stock_engine, prompts, length),
        "ours": lambda: spans.append(run_engine(decoders.hyrea_engine, prompts, length)),
        "recording": partial(run_engine, decoders.hyrea_engine, prompts, length, record=True),
        "stock again": partial(run_engine, decoders.stock_engine, prompts, length),
        "stock generate": partial(decoders.stock_model.generate, prompts, **sampling),
        "our generate": partial(decoders.hyrea_model.generate, prompts, **sampling),
    }
    seconds = best_seconds(jobs, repeats, warm_up=False)

    looped_prompts = prompts[:LOOPED_REQUESTS]
    baselines: dict[str, Job] = {
        "resubmit": partial(resubmit, decoders.embeddings_engine, decoders.stock_model, prompts, length),
        "loop": partial(cached_loop, decoders.stock_model, looped_prompts, length),
    }
    seconds |= best_seconds(baselines, repeats if batch_size == 1 else 1, warm_up=False)
    seconds["loop"] *= batch_size / len(looped_prompts)
    return Result(
        spans=fmean(spans),
        over_stock=seconds["stock"] / seconds["ours"],
        recording_over_stock=seconds["stock"] / seconds["recording"],
        stock_over_stock=seconds["stock"] / seconds["stock again"],
        over_resubmitting=seconds["resubmit"] / seconds["ours"],
        over_loop=seconds["loop"] / seconds["ours"],
        generate_over_stock=seconds["stock generate"] / seconds["our generate"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2, help="at batch 64; smaller batches get three times as many")
    parser.add_argument("sizes", nargs="*", default=["1x64", "1x192", "64x64", "64x192"], metavar="BATCHxLENGTH")
    args = parser.parse_args()
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_LOGGING_LEVEL="ERROR")
    decoders = Decoders.start()
    prompts = random_prompts(FULL_BATCH)

    stock_operations = operations_per_step(decoders.stock_engine, prompts)
    added = operations_per_step(decoders.hyrea_engine, prompts) - stock_operations
    added_when_recording = operations_per_step(decoders.hyrea_engine, prompts, record=True) - stock_operations
    print(f"Operations added to a decode step: {added:g}, or {added_when_recording:g} when recording")

    print("Batch  Length  Spans  vLLM / stock  recording  noise  / resubmitting  / a loop  generate / stock")
    for size in args.sizes:
        batch_size, length = map(int, size.split("x"))
        repeats = args.repeats if batch_size >= FULL_BATCH else 3 * args.repeats
        decoders.tune(prompts, length)
        result = measure(decoders, batch_size, length, repeats)
        print(
            f"{batch_size:5}{length:8}{result.spans:7.2f}{result.over_stock:14.2f}{result.recording_over_stock:11.2f}"
            f"{result.stock_over_stock:7.2f}{result.over_resubmitting:16.2f}{result.over_loop:10.2f}"
            f"{result.generate_over_stock:18.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
