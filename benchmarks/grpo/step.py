"""A GRPO step against the stock trainer's, on the same weights, under whichever trainer is installed.

The model never stops, so every response has the full length. It opens about five spans in each.
"""

import argparse
import json
import tempfile
from pathlib import Path
from statistics import median

import torch

import hyrea_plugins as hyrea
from benchmarks.support.common import SMALL, VOCABULARY, find_start_bias, make_model, set_start_bias
from hyrea_plugins.demo.model import make_tokenizer
from hyrea_plugins.method.spec import MARKERS
from tests.support import trainers

TINY = {**SMALL, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
TINY |= {"num_attention_heads": 2, "num_key_value_heads": 1}
SIZES = {"tiny": (TINY, 8, 96, 9), "small": (SMALL, 2, 192, 6)}  # shape, prompts of 8 rollouts, length, steps
PROBLEMS = {f"What is {number} and {number}?": 2 * number for number in range(88)}


def save_models(folder: Path, shape: dict[str, int], length: int) -> None:
    model, tokenizer = make_model(shape), make_tokenizer(PROBLEMS)
    spare = range(len(tokenizer), VOCABULARY - len(MARKERS))
    tokenizer.add_tokens([f"<{token}>" for token in spare])  # verl bans ids that the tokenizer lacks
    model.generation_config.update(eos_token_id=tokenizer.eos_token_id, pad_token_id=tokenizer.pad_token_id)
    spec = hyrea.add_markers(model, tokenizer)
    set_start_bias(model, find_start_bias(model, torch.randint(VOCABULARY, (2, 64)), length, spec), spec)
    model.lm_head.weight.data[[tokenizer.eos_token_id, spec.latent_id, spec.end_id], 0] = -5
    for name in ("hyrea", "stock"):
        model.save_pretrained(folder / name / "model")
        tokenizer.save_pretrained(folder / name / "model")
        vars(model.config).pop("hyrea", None)


def measure(folder: Path, shape: dict[str, int], prompts: int, length: int, steps: int) -> str:
    save_models(folder, shape, length)
    rows = [{"problem": problem, "answer": answer} for problem, answer in PROBLEMS.items()]
    (folder / "hyrea" / "problems.json").write_text(json.dumps(rows))
    settings = {"batch": prompts, "prompt_length": 32, "response_length": length, "steps": steps, **trainers.ONLY_STEPS}
    ways = {
        "stock": {"recipe": trainers.stock_recipe(folder / "stock", PROBLEMS), "problems": "stock.parquet"},
        "hyrea": {"problems": "problems.json"},
    }
    logs = []
    for name, own in ways.items():
        command = trainers.command(model=folder / name / "model", micro_batch=8, **settings, **own)
        trainers.run(name, command, folder / name, steps)
        logs.append(list(trainers.read_steps(folder / name).values())[1:])  # the first step warms up

    def cell(name: str) -> str:
        stock, ours = (median(step[name] for step in log) for log in logs)
        return f"{name} {ours:.3g} / {stock:.3g} = {ours / stock:.2f}"

    spans = median(step["reward/spans"] for step in logs[1])
    names = ("response_length/mean", "timing_s/step", "timing_s/gen", "timing_s/update_actor")
    return f"{spans:.1f} spans; {'; '.join(map(cell, names))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=list(SIZES), help=f"of {', '.join(SIZES)}")
    for size in parser.parse_args().sizes:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{size}: {measure(Path(folder), *SIZES[size])}", flush=True)


if __name__ == "__main__":
    main()
