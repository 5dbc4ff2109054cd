"""What `hyrea eval`, `hyrea report` and `hyrea inspect` do."""

import unicodedata
from argparse import Namespace
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from transformers.utils.logging import disable_progress_bar

from ..errors import HyReaError
from ..problems import usable_problems
from .benchmarks import load_benchmark, split_label
from .engine import Request, Resources, Settings, SoftThinking, choose_dtype, choose_engine, start_engine
from .names import TABLE_1
from .report import write_report
from .rewards import reward_curves
from .runs import Evaluation, evaluate
from .store import Run, read_runs
from .subject import Subject
from .table import format_table
from .traces import make_trace, parts


def run_eval(options: Namespace) -> None:
    """All that can be wrong with the input shows before a model is loaded."""
    disable_progress_bar()
    modes = [_settings(options, mode) for mode in dict.fromkeys(options.mode or ["hybrid"])]
    resources, curves = _resources(options, modes), reward_curves(options.rewards)
    keys = options.question_key, options.answer_key
    benchmarks = [load_benchmark(text, options.seed, *keys, options.limit) for text in options.benchmark or TABLE_1]
    subjects = [(label or name, Subject(name, options.system)) for label, name in map(split_label, options.models)]
    evaluation = Evaluation(benchmarks, modes, resources, options.output, options.browse)
    runs = [run for label, subject in subjects for run in evaluate(label, subject, evaluation)]
    _show(runs, options.output, curves)


def run_report(options: Namespace) -> None:
    _show(read_runs(options.folder), options.folder, reward_curves(options.rewards))


def run_inspect(options: Namespace) -> None:
    disable_progress_bar()
    list(usable_problems("The command line", [options.question], ["0"]))
    settings, subject = _settings(options, options.mode), Subject(options.model, options.system)
    (prompt,) = subject.prompts([options.question])
    request = Request(prompt, min(settings.max_tokens, subject.context - len(prompt)), settings.seed, is_traced=True)
    resources = _resources(options, [settings])
    with closing(start_engine(subject, settings, resources, len(prompt) + request.max_tokens)) as engine:
        ((_, response),) = engine.generate([request], settings)
    text = ""
    notes: list[str] = []
    for part in parts(make_trace(subject, response.ids, response.top or [])):
        first = len(notes) + 1
        for readout in part.readouts or ():
            notes.append(
                f"latent {len(notes) + 1}: " + "  ".join(f"{token!r} {chance:.0%}" for token, chance in readout)
            )
        numbers = ", ".join(map(str, range(first, len(notes) + 1)))
        text += part.text if part.readouts is None else f"[latent {numbers or 'cut off'}]"
    switches = subject.spec.count_switches(response.ids) if subject.spec else 0
    ending = "" if response.ids[-1] in subject.stop_ids else ", cut off by the length limit"
    print(_printable("\n".join([text, "", *notes, f"{len(response.ids)} tokens, {switches} switches{ending}"])))


def _settings(options: Namespace, mode: str) -> Settings:
    soft = SoftThinking(options.soft_top_n, options.soft_entropy, options.soft_steps) if mode == "soft" else None
    engine, dtype = choose_engine(options.engine, mode), choose_dtype(options.dtype)
    return Settings(engine, dtype, mode, options.max_tokens, options.temperature, options.top_p, options.seed, soft)


def _resources(options: Namespace, modes: Sequence[Settings]) -> Resources:
    if options.tensor_parallel_size > 1 and all(each.engine != "vllm" for each in modes):
        raise HyReaError("--tensor-parallel-size needs vLLM, but this would run on transformers. Try --engine vllm.")
    return Resources(options.tensor_parallel_size, options.gpu_memory_utilization, options.batch_size)


def _show(runs: Sequence[Run], folder: Path, curves: dict[str, list[tuple[float, float]]]) -> None:
    print(f"\n{_printable(format_table(runs))}\n", flush=True)
    write_report(folder / "report.html", runs, curves)
    print(f"Report: {folder / 'report.html'}")


def _printable(text: str) -> str:
    """So that a model's text cannot steer the terminal."""
    is_safe = {"\n", "\t"}.__contains__
    return "".join(x if is_safe(x) or unicodedata.category(x) not in ("Cc", "Cs") else ascii(x)[1:-1] for x in text)
