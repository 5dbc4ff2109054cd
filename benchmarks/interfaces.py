"""Times the public functions and the quick commands, each against the least that stock code needs for a like job."""

from __future__ import annotations

import argparse
import copy
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from transformers import AutoTokenizer

import hyrea_plugins as hyrea
from benchmarks.support.models import SMALL, SPEC, make_batch, make_model
from benchmarks.support.timing import Job, best_seconds
from hyrea_plugins.evaluation.store import RESPONSES_FILE, SUMMARY_FILE

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

# The scripts that the commands are compared with.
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


class Case(NamedTuple):
    label: str
    job: Job
    baseline_label: str
    baseline: Job


def text_cases(tokenizer: PreTrainedTokenizerBase, solutions: list[str]) -> Iterator[Case]:
    """`split_steps` and `is_correct`, on one solution and on all of them joined."""
    for text in (solutions[0], "\n\n".join(solutions)):
        size = f"{len(text):,} characters"
        tokenize = partial(tokenizer.backend_tokenizer.encode, text)
        grade = partial(hyrea.is_correct, text + r"\boxed{2}", 2)
        yield Case(f"`split_steps`, {size}", partial(hyrea.split_steps, text), "Tokenising them", tokenize)
        yield Case(f"`is_correct`, {size}", grade, "Tokenising them", tokenize)


def add_markers_cases(tokenizer: PreTrainedTokenizerBase) -> Iterator[Case]:
    vocab_size = len(tokenizer)
    for width in (64, 1152):
        shape = {**SMALL, "vocab_size": vocab_size, "hidden_size": width, "num_hidden_layers": 1, "head_dim": 64}
        model = make_model(shape)
        yield Case(
            f"`add_markers`, {vocab_size:,} × {width:,}",
            partial(_on_copies, hyrea.add_markers, model, tokenizer),
            "`resize_token_embeddings`",
            partial(_on_copies, _add_three_tokens, model, tokenizer),
        )


def _on_copies(
    change: Callable[[PreTrainedModel, PreTrainedTokenizerBase], object],
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
) -> None:
    change(copy.deepcopy(model), copy.deepcopy(tokenizer))


def _add_three_tokens(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> None:
    tokenizer.add_tokens(["<a>", "<b>", "<c>"], special_tokens=True)
    model.resize_token_embeddings(len(tokenizer))


def hidden_states_cases() -> Iterator[Case]:
    model = make_model().requires_grad_(False)
    model.config.hyrea = SPEC.to_key()
    for row_count, length in ((1, 128), (8, 512)):
        input_ids = make_batch(row_count, length)["input_ids"]
        yield Case(
            f"`latent_hidden_states`, {row_count} × {length}",
            partial(hyrea.latent_hidden_states, model, input_ids),
            "The stock decoder",
            partial(model.model, input_ids, use_cache=False),
        )


def command_cases(demo: Path, scratch: Path) -> Iterator[Case]:
    """The commands, each in a new process, on the demo's model and results."""
    start_python = _python("-c", "")
    yield Case("`hyrea --help`", _hyrea("--help"), "Starting Python", start_python)
    yield Case("`hyrea init`", _hyrea("init", scratch), "Starting Python", start_python)
    yield Case("`hyrea doctor`", _hyrea("doctor"), "Importing the frameworks", _python("-c", IMPORT_FRAMEWORKS))

    model = demo / "cold_start"
    question = _read_jsonl(demo / "test.jsonl")[0]["problem"]
    bare_script = _python("-c", GENERATE, model, question)
    yield Case("`hyrea inspect`", _hyrea("inspect", model, question), "A bare script", bare_script)

    run_folder = next((demo / "eval").glob(f"*/{SUMMARY_FILE}")).parent
    for count in (500, 200_000):
        output = scratch / str(count)
        _write_longer_run(run_folder, output / "run", count)
        parse = _python("-c", READ_RESPONSES, output)
        yield Case(f"`hyrea report`, {count:,} responses", _hyrea("report", output), "Parsing them", parse)


def _python(*arguments: str | Path) -> Job:
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def _hyrea(*arguments: str | Path) -> Job:
    return _python("-m", "hyrea_plugins", *arguments)


def _write_longer_run(source: Path, destination: Path, response_count: int) -> None:
    """Copies an evaluation run, and repeats a response that has no trace until there are that many."""
    results = _read_jsonl(source / RESPONSES_FILE)
    untraced = next(result for result in results if not result["trace"])
    results += [untraced] * (response_count - len(results))
    summary = json.loads((source / SUMMARY_FILE).read_text())
    summary["benchmark"]["problems"] = response_count

    destination.mkdir(parents=True)
    (destination / SUMMARY_FILE).write_text(json.dumps(summary))
    lines = (json.dumps({**result, "row": row}) + "\n" for row, result in enumerate(results, 1))
    (destination / RESPONSES_FILE).write_text("".join(lines))


def _read_jsonl(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def measure(case: Case) -> str:
    """Returns the case's line of the printed table."""
    seconds = best_seconds({"ours": case.job, "baseline": case.baseline}, repeats=3, warm_up=False)
    ratio = seconds["ours"] / seconds["baseline"]
    return f"| {case.label} | {seconds['ours']:.2g} | {case.baseline_label} | {ratio:.2g} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=Path, help="the output of `hyrea demo`")
    parser.add_argument("tokenizer", help="a real model's hub id or folder")
    parser.add_argument("solutions", type=Path, help="JSONL with a `solution` column")
    args = parser.parse_args()

    torch.set_grad_enabled(False)
    solutions = [row["solution"] for row in _read_jsonl(args.solutions)]
    tokenizer = AutoTokenizer.from_pretrained(args.tokenizer)
    print("| Ours | Seconds | Compared with | Time / that |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        cases = chain(
            text_cases(tokenizer, solutions),
            add_markers_cases(tokenizer),
            hidden_states_cases(),
            command_cases(args.demo, Path(scratch)),
        )
        for case in cases:
            print(measure(case))


if __name__ == "__main__":
    main()
