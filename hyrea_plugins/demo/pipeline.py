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

TRAIN_PROBLEMS = 20_000
TEST_PROBLEMS = 500
TOKENIZER_PROBLEMS = 500  # how many of the training problems the tokenizer learns its words from
MODELS_BY_LABEL = {"SFT": "sft", "HyRea w/o RL (readout)": "cold_start", "HyRea (readout)": commands.GRPO_MODEL}

# What each stage's log has once for each unit of its progress.
_LOGGED_LOSS = "'loss'"
_GRPO_STEP = r" step:\d+ - "
_MODEL_EVALUATED = r"100%.*response.*\]\n"  # each model has a progress bar of its own

_BAR_FORMAT = "{desc:<31}{percentage:3.0f}% |{bar:20}| {elapsed}"
_LOG_LINES_SHOWN = 25


def run_demo(folder: Path, seed: int) -> None:
    _check_can_run(folder)
    print(f"Models, responses and logs go to {folder}", flush=True)
    with redirect_stdout(io.StringIO()):  # saving a model imports DeepSpeed, which warns that there is no GPU
        prepare(folder, seed)
    _run_llamafactory("1/4 SFT (LLaMA-Factory)", "sft", commands.sft(seed), folder, commands.SFT_UPDATES)
    _run_llamafactory(
        "2/4 Cold start (LLaMA-Factory)", "cold_start", commands.cold_start(seed), folder, commands.COLD_START_UPDATES
    )
    run_stage("3/4 GRPO (verl, vLLM)", "grpo", commands.grpo(seed), folder, _GRPO_STEP, commands.GRPO_STEPS)
    evaluation = commands.evaluate(MODELS_BY_LABEL)
    run_stage("4/4 Evaluation (vLLM)", "eval", evaluation, folder, _MODEL_EVALUATED, len(MODELS_BY_LABEL))
    print(_format_results(folder))


def _check_can_run(folder: Path) -> None:
    missing = [package for package in ("llamafactory", "verl", "vllm") if find_spec(package) is None]
    if missing:
        raise HyReaError(
            f"The demo needs {', '.join(missing)}. Install the `sft` and `verl` extras, or use `make demo`."
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise HyReaError(f"{folder} is not an empty folder. Name a new one, so that nothing is overwritten.")


def prepare(folder: Path, seed: int) -> None:
    """Writes what the first stage starts from: the problems, and a model with random weights in `random/`."""
    from transformers.utils.logging import disable_progress_bar

    from .model import make_model, make_tokenizer

    disable_progress_bar()
    (folder / "logs").mkdir(parents=True)

    problems = make_problems(TEST_PROBLEMS + TRAIN_PROBLEMS, seed)
    train_problems = problems[TEST_PROBLEMS:]
    _write_jsonl(folder / "test.jsonl", problems[:TEST_PROBLEMS])
    _write_jsonl(folder / "train.jsonl", train_problems)
    dataset = {"file_name": "train.jsonl", "columns": {"prompt": "problem", "response": "solution"}}
    (folder / "dataset_info.json").write_text(json.dumps({"problems": dataset}))

    tokenizer = make_tokenizer(f"{row['problem']}\n{row['solution']}" for row in train_problems[:TOKENIZER_PROBLEMS])
    tokenizer.save_pretrained(folder / "random")
    make_model(tokenizer, seed).save_pretrained(folder / "random")


def _write_jsonl(path: Path, rows: list[dict[str, str]]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def _run_llamafactory(title: str, log_name: str, arguments: Sequence[str], folder: Path, updates: int) -> None:
    run_stage(title, log_name, [*commands.TRAIN, *arguments], folder, _LOGGED_LOSS, updates // commands.LOG_EVERY)


def run_stage(
    title: str, log_name: str, command: Sequence[str], folder: Path, progress_pattern: str, expected_matches: int
) -> None:
    """Runs a command offline in `folder`, and raises with the end of its log if it fails.

    Meanwhile a progress bar shows how often the log matches `progress_pattern`, out of `expected_matches`.
    """
    log = folder / "logs" / f"{log_name}.log"
    with (
        tempfile.TemporaryDirectory(prefix="hyrea-") as scratch,
        tqdm(desc=title, total=expected_matches, bar_format=_BAR_FORMAT, file=sys.stdout) as bar,
        supervised(command, log, folder, offline_environment(scratch)) as process,
    ):
        exit_status = None
        while exit_status is None:
            time.sleep(1)
            exit_status = process.poll()
            matches = re.findall(progress_pattern.encode(), log.read_bytes())
            _advance_bar(bar, min(len(matches), expected_matches))
    if exit_status:
        last_lines = log.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
        raise HyReaError(f"The stage {title} failed. Its log, {log}, ends:\n" + "\n".join(last_lines))


def _advance_bar(bar: tqdm, count: int) -> None:
    """Output that is not a terminal keeps every redraw, so there the bar is redrawn only at each new tenth."""
    reaches_new_tenth = 10 * count // bar.total > 10 * bar.n // bar.total
    bar.n = count
    if sys.stdout.isatty() or reaches_new_tenth:
        bar.refresh()


def _format_results(folder: Path) -> str:
    from ..evaluation.metrics import summarize
    from ..evaluation.results_table import format_table
    from ..evaluation.store import read_runs

    runs = read_runs(folder / "eval")  # in the order of MODELS_BY_LABEL
    sft_run, *_, hyrea_run = runs
    saving = 1 - summarize(hyrea_run).tokens / summarize(sft_run).tokens
    example = hyrea_run.results[1]
    return (
        f"\n{format_table(runs)}\n\n"
        f"HyRea uses {saving:.0%} fewer tokens than SFT. Both HyRea rows use the readout loss; the paper does not.\n"
        "Spans with no text between them count as one switch.\n\n"
        f"Question: {example.question}\n"
        f"HyRea:    {example.response}\n\n"
        f"Charts, and what each latent holds: {folder / 'eval' / 'report.html'}"
    )
