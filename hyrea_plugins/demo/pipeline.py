"""`hyrea demo`: every stage of HyRea, through the real frameworks, on this machine's CPU."""

import io
import json
import re
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path

from tqdm import tqdm

from ..errors import HyReaError
from . import commands
from .processes import offline_environment, supervised
from .task import make_problems

TRAIN_PROBLEMS, TEST_PROBLEMS = 20_000, 500
MODELS = {"SFT": "sft", "HyRea w/o RL (readout)": "cold_start", "HyRea (readout)": commands.GRPO_MODEL}


def run_demo(folder: Path, seed: int) -> None:
    if missing := [name for name in ("llamafactory", "verl", "vllm") if find_spec(name) is None]:
        raise HyReaError(
            f"The demo needs {', '.join(missing)}. Install the `sft` and `verl` extras, or use `make demo`."
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise HyReaError(f"{folder} is not an empty folder. Name a new one, so that nothing is overwritten.")
    print(f"Models, responses and logs go to {folder}", flush=True)
    with redirect_stdout(io.StringIO()):  # saving a model imports DeepSpeed, which warns that there is no GPU
        prepare(folder, seed)
    run_training("1/4 SFT (LLaMA-Factory)", "sft", commands.sft(seed), folder, commands.SFT_UPDATES)
    run_training(
        "2/4 Cold start (LLaMA-Factory)", "cold_start", commands.cold_start(seed), folder, commands.COLD_START_UPDATES
    )
    run_stage("3/4 GRPO (verl, vLLM)", "grpo", commands.grpo(seed), folder, r" step:\d+ - ", commands.GRPO_STEPS)
    bar_done = r"100%.*response.*\]\n"  # each model has a progress bar of its own
    run_stage("4/4 Evaluation (vLLM)", "eval", commands.evaluate(MODELS), folder, bar_done, len(MODELS))
    print(report(folder))


def prepare(folder: Path, seed: int) -> None:
    from transformers.utils.logging import disable_progress_bar

    from .model import make_model, make_tokenizer

    disable_progress_bar()
    (folder / "logs").mkdir(parents=True)
    problems = make_problems(TEST_PROBLEMS + TRAIN_PROBLEMS, seed)
    test, train = problems[:TEST_PROBLEMS], problems[TEST_PROBLEMS:]
    for name, rows in (("test", test), ("train", train)):
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    dataset = {"file_name": "train.jsonl", "columns": {"prompt": "problem", "response": "solution"}}
    (folder / "dataset_info.json").write_text(json.dumps({"problems": dataset}))
    tokenizer = make_tokenizer(f"{row['problem']}\n{row['solution']}" for row in train[:500])
    tokenizer.save_pretrained(folder / "random")
    make_model(tokenizer, seed).save_pretrained(folder / "random")


def run_training(title: str, name: str, arguments: Sequence[str], folder: Path, updates: int) -> None:
    """A LLaMA-Factory stage, whose progress shows in its lines of loss."""
    run_stage(title, name, [*commands.TRAIN, *arguments], folder, "'loss'", updates // commands.LOG_EVERY)


def run_stage(title: str, name: str, command: Sequence[str], folder: Path, mark: str, marks: int) -> None:
    """The stage is done when its log matches `mark` that many times."""
    log = folder / "logs" / f"{name}.log"
    layout = "{desc:<31}{percentage:3.0f}% |{bar:20}| {elapsed}"
    with (
        tempfile.TemporaryDirectory(prefix="hyrea-") as scratch,
        tqdm(desc=title, total=marks, bar_format=layout, file=sys.stdout) as bar,
        supervised(command, log, folder, offline_environment(scratch)) as process,
    ):
        status = None
        while status is None:
            time.sleep(1)
            status = process.poll()
            seen, bar.n = bar.n, min(marks, len(re.findall(mark.encode(), log.read_bytes())))
            if sys.stdout.isatty() or 10 * seen // marks < 10 * bar.n // marks:
                bar.refresh()
    if status:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-25:])
        raise HyReaError(f"The stage {title} failed. Its log, {log}, ends:\n{tail}")


def report(folder: Path) -> str:
    from ..evaluation.store import read_runs
    from ..evaluation.table import format_table, summarise

    sft, *_, hyrea = runs = read_runs(folder / "eval")
    saving, example = 1 - summarise(hyrea).tokens / summarise(sft).tokens, hyrea.results[1]
    return (
        f"\n{format_table(runs)}\n\n"
        f"HyRea uses {saving:.0%} fewer tokens than SFT. Both HyRea rows use the readout loss; the paper does not."
        f"\nSpans with no text between them count as one switch.\n\nQuestion: {example.question}\n"
        f"HyRea:    {example.response}\n\nCharts, and what each latent holds: {folder / 'eval' / 'report.html'}"
    )
