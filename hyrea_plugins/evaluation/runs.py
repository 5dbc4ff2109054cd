"""Answers benchmarks with a model, grades the responses as they finish, and stores them."""

import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timezone
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from ..reward.grader import grade
from ..reward.pool import MAX_PROCESSES
from .benchmarks import Benchmark
from .choices import is_right_choice
from .engine import Engine, Request, Response, start_engine
from .model import EvaluatedModel
from .settings import Resources, Settings
from .store import Result, Run, folder_for, open_run
from .table import summarise
from .traces import make_trace


@dataclass(frozen=True)
class Evaluation:
    benchmarks: Sequence[Benchmark]
    modes: Sequence[Settings]
    resources: Resources
    output: Path
    traced: int  # responses of each run


class _Job(NamedTuple):
    run: Run
    benchmark: Benchmark
    settings: Settings
    row: int
    request: Request


def evaluate(
    label: str, subject: EvaluatedModel, evaluation: Evaluation, start: Callable[..., Engine] = start_engine
) -> list[Run]:
    """One run for each mode and benchmark. Only the responses that are not stored yet are generated."""
    modes = evaluation.modes
    if subject.spec is None:  # it has no spans, so the modes that differ in them are one
        modes = list(dict.fromkeys(each if each.soft else replace(each, mode="explicit") for each in modes))
    prompts = [subject.prompts([each.question for each in x.problems.values()]) for x in evaluation.benchmarks]
    with ExitStack() as stack:
        runs: dict[Path, Run] = {}
        jobs: list[_Job] = []
        for settings in modes:
            for benchmark, own in zip(evaluation.benchmarks, prompts, strict=True):
                folder, summary = _describe(label, subject, benchmark, own, settings, evaluation)
                if folder not in runs:
                    runs[folder] = run = stack.enter_context(open_run(folder, summary))
                    jobs += _missing(run, subject, benchmark, own, settings, evaluation.traced)
        total = sum(run.summary["benchmark"]["problems"] for run in runs.values())
        with tqdm(desc=label, total=total, initial=total - len(jobs), unit="response") as progress:
            for _, group in groupby(sorted(jobs, key=lambda job: job.settings.engine), lambda job: job.settings.engine):
                mine = list(group)
                length = max(len(job.request.prompt) + job.request.max_tokens for job in mine)
                with closing(start(subject, mine[0].settings, evaluation.resources, length)) as engine:
                    for _, alike in groupby(mine, lambda job: job.settings):
                        _answer(engine, subject, list(alike), progress)
        for run in runs.values():
            run.summary["metrics"] = summarise(run)._asdict()
            run.save_summary()
    return list(runs.values())


def _describe(
    label: str,
    subject: EvaluatedModel,
    benchmark: Benchmark,
    prompts: list[list[int]],
    settings: Settings,
    whole: Evaluation,
) -> tuple[Path, dict[str, Any]]:
    is_default = settings.mode == ("hybrid" if subject.spec else "explicit")
    label = label if is_default else f"{label} ({'Soft Thinking' if settings.soft else settings.mode})"
    packages = dict.fromkeys(["hyrea-plugins", "math-verify", "torch", "transformers", settings.engine])
    deciding = {"settings": asdict(settings), "versions": {name: version(name) for name in packages}}
    identity = [subject.identity, deciding, prompts, benchmark.problems, benchmark.is_multiple_choice]
    return folder_for(whole.output, f"{label} {Path(benchmark.name).name}", identity), {
        "label": label,
        "evaluated_at": datetime.now(timezone.utc).isoformat(),
        "model": {"name": subject.name, **subject.identity},
        "benchmark": {"name": benchmark.name, "source": benchmark.source, "problems": len(prompts)},
        "prompt": subject.decode(subject.prompts(["{question}"])[0]),
        **deciding,
        "resources": asdict(whole.resources),
    }


def _missing(
    run: Run, subject: EvaluatedModel, benchmark: Benchmark, prompts: list[list[int]], settings: Settings, traced: int
) -> list[_Job]:
    jobs = []
    for place, (row, prompt) in enumerate(zip(benchmark.problems, prompts, strict=True)):
        if row not in run.results:
            limit, seed = min(settings.max_tokens, subject.context - len(prompt)), f"{settings.seed} {row}"
            request = Request(prompt, limit, zlib.crc32(seed.encode()), place < traced)
            jobs.append(_Job(run, benchmark, settings, row, request))
    return jobs


def _answer(engine: Engine, subject: EvaluatedModel, jobs: list[_Job], progress: Any) -> None:
    """Grading has threads of its own, so that a slow comparison does not hold the engine up."""
    jobs = sorted(jobs, key=lambda job: not job.request.is_traced)  # tracing slows each step that it takes part in

    def keep(job: _Job, response: Response) -> None:
        job.run.add(_grade(subject, job, response))
        progress.update()

    with ThreadPoolExecutor(MAX_PROCESSES) as threads:
        pending: list[Future[None]] = []
        for index, response in engine.generate([job.request for job in jobs], jobs[0].settings):
            pending.append(threads.submit(keep, jobs[index], response))
            while pending and pending[0].done():
                pending.pop(0).result()
        for future in pending:
            future.result()


def _grade(subject: EvaluatedModel, job: _Job, response: Response) -> Result:
    (question, gold), ids, spec = job.benchmark.problems[job.row], response.ids, subject.spec
    text, has_ended = subject.decode(ids, with_markers=False), ids[-1] in subject.stop_ids
    verdict = is_right_choice(text, gold) if job.benchmark.is_multiple_choice else grade(text, gold)
    return Result(
        row=job.row,
        question=question,
        gold=gold,
        response=subject.decode(ids[:-1] if has_ended else ids),
        correct=bool(verdict),
        tokens=len(ids),
        switches=1 if job.settings.soft else spec.count_switches(ids) if spec else 0,
        cut_off=not has_ended,
        grader_timeout=verdict is None,
        trace=make_trace(subject, ids, response.top) if response.top else None,
    )
