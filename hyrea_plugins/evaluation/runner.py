"""Answers benchmarks with a model, grades the responses as they finish, and stores them."""

import zlib
from collections import deque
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
from .engine import Engine, Request, Response
from .engine_factory import start_engine
from .metrics import summarize
from .model import EvaluatedModel
from .multiple_choice import is_correct_choice
from .settings import Resources, Settings
from .store import Result, Run, open_run, run_folder
from .traces import make_trace

EngineStarter = Callable[[EvaluatedModel, Settings, Resources, int], Engine]


@dataclass(frozen=True)
class Evaluation:
    """What one `hyrea eval` command asks of each of its models."""

    benchmarks: Sequence[Benchmark]
    settings_per_mode: Sequence[Settings]
    resources: Resources
    output: Path
    traces_per_run: int


class _RunPlan(NamedTuple):
    """One model on one benchmark in one mode."""

    label: str  # of its row in the results table
    model: EvaluatedModel
    benchmark: Benchmark
    prompts: list[list[int]]  # one for each of the benchmark's problems
    settings: Settings


class _Job(NamedTuple):
    """A response that its run does not have yet."""

    plan: _RunPlan
    run: Run
    row: int
    request: Request


def evaluate(
    label: str, model: EvaluatedModel, evaluation: Evaluation, start: EngineStarter = start_engine
) -> list[Run]:
    """Returns a finished run for each mode and benchmark. Only the responses that are not stored yet are generated."""
    plans = _plan_runs(label, model, evaluation)
    runs: dict[Path, Run] = {}
    jobs: list[_Job] = []
    with ExitStack() as open_runs:
        for plan in plans:
            folder = _folder_of(plan, evaluation.output)
            if folder in runs:  # the same benchmark was given twice
                continue
            runs[folder] = open_runs.enter_context(open_run(folder, _summary_of(plan, evaluation.resources)))
            jobs += _missing_jobs(plan, runs[folder], evaluation.traces_per_run)

        total = sum(run.problem_count for run in runs.values())
        with tqdm(desc=label, total=total, initial=total - len(jobs), unit="response") as progress:
            for engine_name in sorted({job.plan.settings.engine for job in jobs}):
                engine_jobs = [job for job in jobs if job.plan.settings.engine == engine_name]
                _run_on_one_engine(engine_jobs, evaluation.resources, start, progress)

        for run in runs.values():
            run.summary["metrics"] = summarize(run)._asdict()
            run.save_summary()
    return list(runs.values())


def _plan_runs(label: str, model: EvaluatedModel, evaluation: Evaluation) -> list[_RunPlan]:
    prompts_per_benchmark = []
    for benchmark in evaluation.benchmarks:
        questions = [problem.question for problem in benchmark.problems.values()]
        prompts_per_benchmark.append(model.encode_prompts(questions))

    plans = []
    for settings in _distinct_settings(model, evaluation.settings_per_mode):
        run_label = _label_with_mode(label, model, settings)
        for benchmark, prompts in zip(evaluation.benchmarks, prompts_per_benchmark, strict=True):
            plans.append(_RunPlan(run_label, model, benchmark, prompts, settings))
    return plans


def _distinct_settings(model: EvaluatedModel, settings_per_mode: Sequence[Settings]) -> Sequence[Settings]:
    """A plain model has no spans, so for it all the modes that differ only in their spans become `explicit`."""
    if model.spec is not None:
        return settings_per_mode
    merged = [settings if settings.soft else replace(settings, mode="explicit") for settings in settings_per_mode]
    return list(dict.fromkeys(merged))


def _label_with_mode(label: str, model: EvaluatedModel, settings: Settings) -> str:
    default_mode = "hybrid" if model.spec else "explicit"
    if settings.mode == default_mode:
        return label
    mode_name = "Soft Thinking" if settings.soft else settings.mode
    return f"{label} ({mode_name})"


def _folder_of(plan: _RunPlan, output: Path) -> Path:
    """The run's folder, named by a hash of all that decides its results. Stored runs resume only if that hash holds."""
    identity = [
        plan.model.identity,
        _settings_and_versions(plan.settings),
        plan.prompts,
        plan.benchmark.problems,
        plan.benchmark.is_multiple_choice,
    ]
    return run_folder(output, f"{plan.label} {Path(plan.benchmark.name).name}", identity)


def _summary_of(plan: _RunPlan, resources: Resources) -> dict[str, Any]:
    """The content of the run's summary.json, until the metrics are added."""
    (prompt_template,) = plan.model.encode_prompts(["{question}"])
    return {
        "label": plan.label,
        "evaluated_at": datetime.now(timezone.utc).isoformat(),
        "model": {"name": plan.model.name, **plan.model.identity},
        "benchmark": {"name": plan.benchmark.name, "source": plan.benchmark.source, "problems": len(plan.prompts)},
        "prompt": plan.model.decode(prompt_template),
        **_settings_and_versions(plan.settings),
        "resources": asdict(resources),
    }


def _settings_and_versions(settings: Settings) -> dict[str, Any]:
    packages = ["hyrea-plugins", "math-verify", "torch", "transformers", settings.engine]
    return {"settings": asdict(settings), "versions": {package: version(package) for package in packages}}


def _missing_jobs(plan: _RunPlan, run: Run, traces_per_run: int) -> list[_Job]:
    jobs = []
    for index, (row, prompt_ids) in enumerate(zip(plan.benchmark.problems, plan.prompts, strict=True)):
        if row in run.results:
            continue
        request = Request(
            prompt_ids,
            max_tokens=plan.model.response_limit(prompt_ids, plan.settings.max_tokens),
            seed=zlib.crc32(f"{plan.settings.seed} {row}".encode()),
            is_traced=index < traces_per_run,
        )
        jobs.append(_Job(plan, run, row, request))
    return jobs


def _run_on_one_engine(jobs: list[_Job], resources: Resources, start: EngineStarter, progress: tqdm) -> None:
    """Loads the model once, and then answers the jobs one mode at a time."""
    first_plan = jobs[0].plan
    max_length = max(len(job.request.prompt_ids) + job.request.max_tokens for job in jobs)
    with closing(start(first_plan.model, first_plan.settings, resources, max_length)) as engine:
        for settings, mode_jobs in groupby(jobs, lambda job: job.plan.settings):
            _generate_and_store(engine, settings, list(mode_jobs), progress)


def _generate_and_store(engine: Engine, settings: Settings, jobs: list[_Job], progress: tqdm) -> None:
    """Grading runs on other threads, so that a slow comparison does not hold the engine up."""
    # Traced requests go together, because one of them slows every decoding step that it takes part in.
    jobs = sorted(jobs, key=lambda job: not job.request.is_traced)

    def grade_and_store(job: _Job, response: Response) -> None:
        job.run.add(_grade_response(job, response))
        progress.update()

    with ThreadPoolExecutor(MAX_PROCESSES) as threads:
        pending: deque[Future[None]] = deque()
        for index, response in engine.generate([job.request for job in jobs], settings):
            pending.append(threads.submit(grade_and_store, jobs[index], response))
            while pending and pending[0].done():
                pending.popleft().result()  # raises a thread's error without waiting for the last response
        for future in pending:
            future.result()


def _grade_response(job: _Job, response: Response) -> Result:
    model = job.plan.model
    problem = job.plan.benchmark.problems[job.row]
    token_ids = response.token_ids
    has_ended = model.has_ended(token_ids)
    grader = is_correct_choice if job.plan.benchmark.is_multiple_choice else grade
    verdict = grader(model.decode(token_ids, with_markers=False), problem.gold)
    return Result(
        row=job.row,
        question=problem.question,
        gold=problem.gold,
        response=model.decode(token_ids[:-1] if has_ended else token_ids),
        correct=bool(verdict),
        tokens=len(token_ids),
        switches=1 if job.plan.settings.soft else model.count_switches(token_ids),  # Soft Thinking is one long span
        cut_off=not has_ended,
        grader_timeout=verdict is None,
        trace=make_trace(model, token_ids, response.top_logits) if response.top_logits else None,
    )
