"""Compares a GRPO step with the stock trainer's, on the same weights, under whichever trainer is installed.

The model never stops, so every response has the full length. It opens about five spans in each.
"""

import argparse
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import NamedTuple

import torch

import hyrea_plugins as hyrea
from benchmarks.support.models import BIAS_COORDINATE, SMALL, VOCAB_SIZE, find_start_bias, make_model, set_start_bias
from hyrea_plugins.demo.model import make_tokenizer
from hyrea_plugins.method.spec import MARKERS
from tests.support import trainers


class Size(NamedTuple):
    shape: Mapping[str, int]
    prompts: int  # in a GRPO step, with 8 rollouts each
    response_length: int
    steps: int


TINY = {
    **SMALL,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
SIZES = {
    "tiny": Size(TINY, prompts=8, response_length=96, steps=9),
    "small": Size(SMALL, prompts=2, response_length=192, steps=6),
}
PROBLEMS = {f"What is {number} and {number}?": 2 * number for number in range(88)}
COMPARED_METRICS = ("response_length/mean", "timing_s/step", "timing_s/gen", "timing_s/update_actor")
NEVER = -5  # a bias that leaves a token next to no probability


def save_models(hyrea_folder: Path, stock_folder: Path, size: Size) -> None:
    """Saves the same weights twice: with the `hyrea` key, and without."""
    model = make_model(size.shape)
    tokenizer = make_tokenizer(PROBLEMS)
    unused_ids = range(len(tokenizer), VOCAB_SIZE - len(MARKERS))
    tokenizer.add_tokens([f"<{token_id}>" for token_id in unused_ids])  # verl bans ids that the tokenizer lacks
    model.generation_config.update(eos_token_id=tokenizer.eos_token_id, pad_token_id=tokenizer.pad_token_id)
    spec = hyrea.add_markers(model, tokenizer)

    prompts = torch.randint(VOCAB_SIZE, (2, 64))
    bias = find_start_bias(model, prompts, size.response_length, spec)
    set_start_bias(model, bias, spec)
    model.lm_head.weight.data[[tokenizer.eos_token_id, spec.latent_id, spec.end_id], BIAS_COORDINATE] = NEVER

    model.save_pretrained(hyrea_folder)
    tokenizer.save_pretrained(hyrea_folder)
    del model.config.hyrea
    model.save_pretrained(stock_folder)
    tokenizer.save_pretrained(stock_folder)


def train(folder: Path, size: Size, recipe: Path, problems: str) -> list[dict[str, float]]:
    """Runs GRPO on the folder's model. Returns the metrics of each step but the first, which warms up."""
    command = trainers.command(
        recipe=recipe,
        model=folder / "model",
        problems=problems,
        batch=size.prompts,
        micro_batch=8,
        prompt_length=32,
        response_length=size.response_length,
        steps=size.steps,
        **trainers.ONLY_STEPS,
    )
    trainers.run(folder.name, command, folder, size.steps)
    return list(trainers.read_steps(folder).values())[1:]


def measure(folder: Path, size: Size) -> str:
    """Returns the printed line, which has each metric's median as ours / stock."""
    stock_folder = folder / "stock"
    hyrea_folder = folder / "hyrea"
    save_models(hyrea_folder / "model", stock_folder / "model", size)
    stock_recipe = trainers.stock_recipe(stock_folder, PROBLEMS)
    rows = [{"problem": question, "answer": gold} for question, gold in PROBLEMS.items()]
    (hyrea_folder / "problems.json").write_text(json.dumps(rows))

    stock_steps = train(stock_folder, size, stock_recipe, "stock.parquet")
    hyrea_steps = train(hyrea_folder, size, trainers.SHIPPED_RECIPE, "problems.json")

    spans = median(step["reward/spans"] for step in hyrea_steps)
    cells = [f"{spans:.1f} spans"]
    for name in COMPARED_METRICS:
        stock = median(step[name] for step in stock_steps)
        ours = median(step[name] for step in hyrea_steps)
        cells.append(f"{name} {ours:.3g} / {stock:.3g} = {ours / stock:.2f}")
    return "; ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=list(SIZES), help=f"any of {', '.join(SIZES)}")
    for name in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{name}: {measure(Path(folder), SIZES[name])}", flush=True)


if __name__ == "__main__":
    main()
