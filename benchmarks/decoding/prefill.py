"""Compares the time to the first token, with and without the `hyrea` key, after prompts that hold many spans.

Such a prompt is a conversation that is sent back, or a preempted request. Each latent needs the position before it, so
HyRea reads the prompt in as many pieces as it has spans.
"""

from __future__ import annotations

import argparse
import copy
import os
from functools import partial
from typing import TYPE_CHECKING

import torch

from benchmarks.decoding.throughput import run_engine, start_engine
from benchmarks.support.models import SPEC, make_batch, make_model
from benchmarks.support.timing import Job, best_seconds
from hyrea_plugins.utils.devices import default_device

if TYPE_CHECKING:
    from transformers import PreTrainedModel

MAX_LENGTH = 8192


def first_token(model: PreTrainedModel, prompts: torch.Tensor) -> None:
    model.generate(prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=1, do_sample=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument(
        "sizes", nargs="*", default=["1x2000x200", "4x2000x200", "1x8000x200"], metavar="ROWSxLENGTHxSPANS"
    )
    args = parser.parse_args()
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_LOGGING_LEVEL="ERROR")

    device = default_device()
    stock_model = make_model(device=device).eval()
    hyrea_model = copy.deepcopy(stock_model)
    hyrea_model.config.hyrea = SPEC.to_key()
    stock_engine = start_engine(stock_model, MAX_LENGTH)
    hyrea_engine = start_engine(hyrea_model, MAX_LENGTH)

    print(f"{'prompts':14}{'vLLM / stock':>14}{'generate / stock':>18}")
    for size in args.sizes:
        row_count, length, spans_per_row = map(int, size.split("x"))
        prompts = make_batch(row_count, length, device, spans_per_row)["input_ids"]
        jobs: dict[str, Job] = {
            "stock vLLM": partial(run_engine, stock_engine, prompts, length=1),
            "our vLLM": partial(run_engine, hyrea_engine, prompts, length=1),
            "stock generate": partial(first_token, stock_model, prompts),
            "our generate": partial(first_token, hyrea_model, prompts),
        }
        seconds = best_seconds(jobs, args.repeats, warm_up=False)
        in_vllm = seconds["our vLLM"] / seconds["stock vLLM"]
        in_generate = seconds["our generate"] / seconds["stock generate"]
        print(f"{size:14}{in_vllm:14.2f}{in_generate:18.2f}", flush=True)


if __name__ == "__main__":
    main()
