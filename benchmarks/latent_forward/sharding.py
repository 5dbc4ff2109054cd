"""Measures the peak memory and the collectives of one micro-batch on two ranks, under ZeRO-2 and ZeRO-3.

The model is deep and the rows short, so that gradients outweigh activations, as they do for a large model. Memory is
the peak of what the forward and backward allocate on top of the resting state. Run it with HYREA_DEVICE=cpu.
"""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from unittest import mock

import torch
from transformers import Trainer

from benchmarks.support.models import SMALL, SPANS_PER_ROW, make_model
from benchmarks.support.recipes import make_recipe, send_output_to
from hyrea_plugins.demo.model import make_tokenizer
from tests.support.meter import Meter

if TYPE_CHECKING:
    from llamafactory_ext.recipe import Recipe

RANKS = 2
ACCUMULATION_STEPS = 2
FIRST_PORT = 29700
SHAPE = {**SMALL, "num_hidden_layers": 16, "vocab_size": 512}
STEP = "We add two and take three.\n"
ROW = {"question": "Why?", "answer": STEP * SPANS_PER_ROW + r"So \boxed{3}."}
ONE_SPAN_PER_STEP = {"max_replaced_steps": SPANS_PER_ROW, "max_replaced_share": 1.0, "merge_adjacent": False}
UPDATES = SPANS_PER_ROW + 1  # one for each stage, so the last has all the spans

ZERO2 = {"stage": 2}
# The limits are scaled down with the model, as DeepSpeed's defaults would hold all of it.
ZERO3 = {
    "stage": 3,
    "stage3_max_live_parameters": 4_000_000,
    "stage3_max_reuse_distance": 0,
    "stage3_prefetch_bucket_size": 1_000_000,
    "stage3_gather_16bit_weights_on_model_save": True,
}


class Case(NamedTuple):
    label: str
    zero_optimization: Mapping[str, object]
    hyrea_options: Mapping[str, object] | None  # None for stock SFT


class Usage(NamedTuple):
    peak_bytes: int
    collectives: int


# Each case is compared with the last stock case before it.
CASES = [
    Case("ZeRO-2, stock", ZERO2, None),
    Case("ZeRO-2, one pass", ZERO2, {"two_pass": False}),
    Case("ZeRO-2, two passes", ZERO2, {"two_pass": True}),
    Case("ZeRO-3, stock", ZERO3, None),
    Case("ZeRO-3, all layers kept", ZERO3, {}),
    Case("ZeRO-3, no layer kept", ZERO3, {"gather_share": 0}),
]


def run_rank(rank: int, recipe: Recipe, port: int, usage_file: Path) -> None:
    """Trains in one of the processes. The first rank writes its `Usage` to the file."""
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS), LOCAL_WORLD_SIZE=str(RANKS))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), OMP_NUM_THREADS="1")
    send_output_to(usage_file.with_suffix(".log"))
    torch.set_num_threads(1)
    from llamafactory.train.tuner import run_exp

    original = Trainer.training_step

    def training_step(trainer: Trainer, *args: Any) -> torch.Tensor:
        """Measures the last update's first micro-batch: DeepSpeed follows the second one with the optimizer's step."""
        is_last_update = trainer.state.global_step == UPDATES - 1
        if not is_last_update or trainer.accelerator.sync_gradients:
            return original(trainer, *args)
        with Meter() as meter:
            loss = original(trainer, *args)
        if rank == 0:
            collectives = sum(count for name, count in meter.operations.items() if name.startswith("c10d"))
            usage_file.write_text(json.dumps(Usage(meter.peak, collectives)))
        return loss

    with mock.patch.object(Trainer, "training_step", training_step):
        run_exp(recipe)


def measure(case: Case, folder: Path, port: int) -> Usage:
    recipe = make_recipe(
        folder,
        str(folder / "model"),
        folder / "rows.json",
        stock=case.hyrea_options is None,
        hyrea={**ONE_SPAN_PER_STEP, **(case.hyrea_options or {})},
        deepspeed={"zero_optimization": case.zero_optimization},
        per_device_train_batch_size=1,
        gradient_accumulation_steps=ACCUMULATION_STEPS,
        max_steps=UPDATES,
        overwrite_output_dir=True,
        preprocessing_num_workers=None,
    )
    usage_file = folder / "usage.json"
    torch.multiprocessing.spawn(run_rank, (recipe, port, usage_file), nprocs=RANKS)
    return Usage(*json.loads(usage_file.read_text()))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ.update(HF_HOME=scratch, HYREA_CACHE=scratch)
        make_tokenizer([STEP]).save_pretrained(folder / "model")
        make_model(SHAPE).save_pretrained(folder / "model")
        (folder / "rows.json").write_text(json.dumps([ROW] * RANKS * ACCUMULATION_STEPS))

        print(f"{'':24}Peak MB  / stock  Collectives  / stock")
        for port, case in enumerate(CASES, FIRST_PORT):
            usage = measure(case, folder, port)
            if case.hyrea_options is None:
                stock = usage
            memory = f"{usage.peak_bytes / 1e6:7.0f}{usage.peak_bytes / stock.peak_bytes:9.2f}"
            collectives = f"{usage.collectives:13}{usage.collectives / stock.collectives:9.2f}"
            print(f"{case.label:24}{memory}{collectives}")


if __name__ == "__main__":
    main()
