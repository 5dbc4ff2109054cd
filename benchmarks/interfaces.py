"""The public functions and the quick commands, each against the least that stock code needs for a like job."""

import argparse
import copy
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoTokenizer

import hyrea_plugins as hyrea
from benchmarks.support.common import SMALL, SPEC, best_seconds, make_batch, make_model

Job = Callable[[], object]
Case = tuple[str, Job, str, Job]  # ours, and what it is compared with

READ_RESPONSES = """
import json, pathlib, sys
[json.loads(line) for path in pathlib.Path(sys.argv[1]).glob("*/responses.jsonl") for line in path.open()]
"""
GENERATE = """
import sys, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
chat = [{"role": "user", "content": sys.argv[2]}]
inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True, return_tensors="pt")
transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1]).generate(**inputs, max_new_tokens=96)
"""
IMPORT_FRAMEWORKS = "import llamafactory.train.tuner, verl.trainer.ppo.v1.trainer_base, vllm.v1.engine.llm_engine"


def functions(tokenizer: Any, solutions: list[str]) -> Iterator[Case]:
    for count in (1, len(solutions)):
        text = "\n\n".join(solutions[:count])
        size, tokenise = f"{len(text):,} characters", partial(tokenizer.backend_tokenizer.encode, text)
        yield f"`split_steps`, {size}", partial(hyrea.split_steps, text), "Tokenising them", tokenise
        yield f"`is_correct`, {size}", partial(hyrea.is_correct, text + r"\boxed{2}", 2), "Tokenising them", tokenise

    for rows, width in ((len(tokenizer), 64), (len(tokenizer), 1152)):
        model = make_model({**SMALL, "vocab_size": rows, "hidden_size": width, "num_hidden_layers": 1, "head_dim": 64})
        ours, stock = (partial(_on_copies, change, model, tokenizer) for change in (hyrea.add_markers, _resize))
        yield f"`add_markers`, {rows:,} × {width:,}", ours, "`resize_token_embeddings`", stock

    model = make_model().requires_grad_(False)
    model.config.hyrea = SPEC.to_key()
    for rows, length in ((1, 128), (8, 512)):
        ids = make_batch(rows, length)["input_ids"]
        ours, stock = partial(hyrea.latent_hidden_states, model, ids), partial(model.model, ids, use_cache=False)
        yield f"`latent_hidden_states`, {rows} × {length}", ours, "The stock decoder", stock


def _on_copies(change: Callable[[Any, Any], object], model: Any, tokenizer: Any) -> None:
    change(copy.deepcopy(model), copy.deepcopy(tokenizer))


def _resize(model: Any, tokenizer: Any) -> None:
    tokenizer.add_tokens(["<a>", "<b>", "<c>"], special_tokens=True)
    model.resize_token_embeddings(len(tokenizer))


def commands(demo: Path, scratch: Path) -> Iterator[Case]:
    def python(*words: object) -> Job:
        return partial(subprocess.run, [sys.executable, *map(str, words)], check=True, capture_output=True)

    command = partial(python, "-m", "hyrea_plugins")
    yield "`hyrea --help`", command("--help"), "Starting Python", python("-c", "")
    yield "`hyrea init`", command("init", scratch), "Starting Python", python("-c", "")
    yield "`hyrea doctor`", command("doctor"), "Importing the frameworks", python("-c", IMPORT_FRAMEWORKS)
    model, question = demo / "cold_start", json.loads((demo / "test.jsonl").read_text().splitlines()[0])["problem"]
    bare = python("-c", GENERATE, model, question)
    yield "`hyrea inspect`", command("inspect", model, question), "A bare script", bare
    for count in (500, 200_000):
        folder = _stretch(next((demo / "eval").glob("*/summary.json")).parent, scratch / str(count), count)
        reading = python("-c", READ_RESPONSES, folder)
        yield f"`hyrea report`, {count:,} responses", command("report", folder), "Parsing them", reading


def _stretch(run: Path, output: Path, count: int) -> Path:
    """A copy of an evaluation run, with its untraced responses repeated up to that count."""
    results = list(map(json.loads, (run / "responses.jsonl").read_text().splitlines()))
    results += [next(each for each in results if not each["trace"])] * (count - len(results))
    summary = json.loads((run / "summary.json").read_text())
    summary["benchmark"]["problems"] = count
    (output / "run").mkdir(parents=True)
    (output / "run" / "summary.json").write_text(json.dumps(summary))
    lines = (json.dumps({**result, "row": row}) + "\n" for row, result in enumerate(results, 1))
    (output / "run" / "responses.jsonl").write_text("".join(lines))
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=Path, help="the output of `hyrea demo`")
    parser.add_argument("tokenizer", help="a real model's")
    parser.add_argument("solutions", type=Path, help="JSONL with a `solution` column")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    solutions = [json.loads(line)["solution"] for line in options.solutions.read_text(encoding="utf-8").splitlines()]
    print("| Ours | Seconds | Compared with | Time / that |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
        for cases in (functions(tokenizer, solutions), commands(options.demo, Path(scratch))):
            for name, ours, other, stock in cases:
                seconds = best_seconds({"ours": ours, "stock": stock}, repeats=3, warm_up=False)
                print(f"| {name} | {seconds['ours']:.2g} | {other} | {seconds['ours'] / seconds['stock']:.2g} |")


if __name__ == "__main__":
    main()
