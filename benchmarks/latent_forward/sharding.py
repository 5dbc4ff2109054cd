"""Peak memory and collectives of one micro-batch on two ranks, against stock SFT, under ZeRO-2 and ZeRO-3.

The model is deep and the rows short, so that gradients outweigh activations, as they do for a large model. Memory is
the peak of what the forward and backward allocate on top of the resting state. Run it with HYREA_DEVICE=cpu.
"""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import Trainer

from benchmarks.support.common import SMALL, SPANS, make_model
from benchmarks.support.recipes import make_recipe
from hyrea_plugins.demo.model import make_tokenizer
from tests.support.meter import Meter

LAYERS = 16
STEP = "We add two and take three.\n"
# Scaled down with the model, as DeepSpeed's defaults would hold all of it.
ZERO3 = {"stage": 3, "stage3_max_live_parameters": 4_000_000, "stage3_max_reuse_distance": 0}
ZERO3 |= {"stage3_prefetch_bucket_size": 1_000_000, "stage3_gather_16bit_weights_on_model_save": True}
CASES: list[tuple[str, dict[str, Any], dict[str, Any] | None]] = [
    ("ZeRO-2, stock", {}, None),
    ("ZeRO-2, one pass", {}, {"two_pass": False}),
    ("ZeRO-2, two passes", {}, {"two_pass": True}),
    ("ZeRO-3, stock", ZERO3, None),
    ("ZeRO-3, all layers kept", ZERO3, {}),
    ("ZeRO-3, no layer kept", ZERO3, {"gather_share": 0}),
]


def run_rank(rank: int, recipe: dict[str, Any], port: int, result: Path) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), OMP_NUM_THREADS="1")
    for stream in (1, 2):
        os.dup2(os.open(result.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    torch.set_num_threads(1)
    from llamafactory.train.tuner import run_exp

    step = Trainer.training_step

    def measured(trainer: Any, *args: Any) -> Any:
        """The last update's first micro-batch: DeepSpeed follows the second one with the optimizer's step."""
        if trainer.state.global_step < SPANS or trainer.accelerator.sync_gradients:
            return step(trainer, *args)
        with Meter() as meter:
            loss = step(trainer, *args)
        if rank == 0:
            collectives = sum(count for name, count in meter.operations.items() if name.startswith("c10d"))
            result.write_text(json.dumps([meter.peak, collectives]))
        return loss

    Trainer.training_step = measured  # type: ignore[method-assign, assignment]
    run_exp(recipe)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ.update(HF_HOME=scratch, HYREA_CACHE=scratch)
        make_tokenizer([STEP]).save_pretrained(folder / "model")
        make_model({**SMALL, "num_hidden_layers": LAYERS, "vocab_size": 512}).save_pretrained(folder / "model")
        row = {"question": "Why?", "answer": STEP * SPANS + r"So \boxed{3}."}
        (folder / "rows.json").write_text(json.dumps([row] * 4))
        options = {"max_replaced_steps": SPANS, "max_replaced_share": 1.0, "merge_adjacent": False}
        print(f"{'':24}Peak MB  / stock  Collectives  / stock")
        for port, (name, zero, ours) in enumerate(CASES, 29700):
            changes = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 2, "max_steps": SPANS + 1}
            changes |= {"deepspeed": {"zero_optimization": zero}, "hyrea": {**options, **(ours or {})}}
            recipe = make_recipe(folder, str(folder / "model"), folder / "rows.json", ours is None, **changes)
            recipe.update(overwrite_output_dir=True, preprocessing_num_workers=None)
            torch.multiprocessing.spawn(run_rank, (recipe, port, folder / "result.json"), nprocs=2)
            peak, collectives = found = json.loads((folder / "result.json").read_text())
            if ours is None:
                stock = found
            print(f"{name:24}{peak / 1e6:7.0f}{peak / stock[0]:9.2f}{collectives:13}{collectives / stock[1]:9.2f}")


if __name__ == "__main__":
    main()
