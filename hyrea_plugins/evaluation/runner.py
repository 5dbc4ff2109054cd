"""Answers benchmarks with a model, grades the responses as they finish, and stores them."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ..reward.final_text import final_text
from ..reward.pool import MAX_PROCESSES
from .engine import Engine, Request, Response
from .engine_factory import start_engine
from .metrics import save_metrics
from .model import EvaluatedModel
from .plans import Evaluation, RunPlan, plan_runs
from .results import Key, Result
from .reuse import take_stored_responses
from .settings import Resources, Settings
from .store import Run, open_run
from .timing import measure_timing
from .traces import make_trace

EngineStarter = Callable[[EvaluatedModel, Settings, Resources, int], Engine]


class _OpenRun(NamedTuple):
    plan: RunPlan
    run: Run
    requests: dict[Key, Request]  # for all its responses


class _Job(NamedTuple):
    """A response that its run does not have yet, or has without the trace that is asked for."""

    plan: RunPlan
    run: Run
    key: Key
    request: Request


def evaluate(
    label: str, model: EvaluatedModel, evaluation: Evaluation, start: EngineStarter = start_engine
) -> list[Run]:
    """Returns a finished run for each mode and benchmark. Only the responses that are not stored yet are generated."""
    open_runs: dict[Path, _OpenRun] = {}
    with ExitStack() as locks:
        for plan in plan_runs(label, model, evaluation):
            folder = plan.folder()
            if folder not in open_runs:  # the same benchmark may be given twice
                run = locks.enter_context(open_run(folder, plan.summary()))
                _update_stored_responses(plan, run)
                open_runs[folder] = _OpenRun(plan, run, plan.requests())

        total = sum(len(each.requests) for each in open_runs.values())
        missing = sum(len(_jobs_of(each)) for each in open_runs.values())
        busy_runs = [each for each in open_runs.values() if evaluation.is_timed or _jobs_of(each)]
        with tqdm(desc=label, total=total, initial=total - missing, unit="response") as progress:
            for engine_name in sorted({each.plan.settings.engine for each in busy_runs}):
                engine_runs = [each for each in busy_runs if each.plan.settings.engine == engine_name]
                _run_on_one_engine(engine_runs, evaluation, start, progress)

        runs = [each.run for each in open_runs.values()]
        for run in runs:
            save_metrics(run)
    return runs


def _update_stored_responses(plan: RunPlan, run: Run) -> None:
    """Gives the run what other runs have generated already, and all its responses the current grader's scores."""
    if plan.evaluation.user_grader is not None:
        run.save_columns(plan.benchmark.columns)
    take_stored_responses(run, plan.benchmark.problems)
    if plan.grading.bring_up_to_date(run):
        run.save_responses()


def _jobs_of(open_run: _OpenRun) -> list[_Job]:
    plan, run, requests = open_run
    jobs = []
    for key, request in requests.items():
        stored = run.samples.get(key)
        if stored is None or (request.is_traced and stored.trace is None):
            jobs.append(_Job(plan, run, key, request))
    return jobs


def _run_on_one_engine(runs: list[_OpenRun], evaluation: Evaluation, start: EngineStarter, progress: tqdm) -> None:
    """Loads the model once, and then answers the runs' jobs one mode at a time."""
    first_plan = runs[0].plan
    requests = [request for each in runs for request in each.requests.values()]
    max_length = max(len(request.prompt_ids) + request.max_tokens for request in requests)
    with closing(start(first_plan.model, first_plan.settings, evaluation.resources, max_length)) as engine:
        _refuse_nan_output(engine, first_plan, requests[0])
        for settings, mode_runs in groupby(runs, lambda each: each.plan.settings):
            jobs = [job for each in mode_runs for job in _jobs_of(each)]
            if jobs:
                _generate_and_store(engine, settings, jobs, progress)
        if evaluation.is_timed:
            for plan, run, run_requests in runs:
                timing = measure_timing(engine, list(run_requests.values()), plan.settings, evaluation.resources)
                run.summary["timing"] = timing
                run.save_summary()


def _refuse_nan_output(engine: Engine, plan: RunPlan, request: Request) -> None:
    """An engine picks tokens even from NaN. A trace shows it, so one token is traced before anything is stored."""
    probe = request._replace(max_tokens=1, is_traced=True)
    greedy = replace(plan.settings, temperature=0.0, mode="hybrid", soft=None)
    for _, response in engine.generate([probe], greedy):
        make_trace(plan.model, response.token_ids, response.top_logits or [])


def _generate_and_store(engine: Engine, settings: Settings, jobs: list[_Job], progress: tqdm) -> None:
    """Grading runs on other threads, so that a slow comparison does not hold the engine up."""
    # Traced requests go together, because one of them slows every decoding step that it takes part in.
    jobs = sorted(jobs, key=lambda job: not job.request.is_traced)
    retraced: list[tuple[Run, Result]] = []

    def store(job: _Job, response: Response) -> None:
        result = _to_result(job, response)
        if job.key in job.run.samples:
            retraced.append((job.run, result))
        else:
            _grade_and_add(job, result)
        progress.update()

    with ThreadPoolExecutor(MAX_PROCESSES) as threads:
        pending: deque[Future[None]] = deque()
        for index, response in engine.generate([job.request for job in jobs], settings):
            pending.append(threads.submit(store, jobs[index], response))
            while pending and pending[0].done():
                pending.popleft().result()  # raises a thread's error without waiting for the last response
        for future in pending:
            future.result()
    _add_traces(retraced)


def _grade_and_add(job: _Job, result: Result) -> None:
    """If the grader fails, the response is stored with no score, so that it need not be generated again."""
    try:
        result = job.plan.grading.graded(result)
    finally:
        job.run.add(result)


def _add_traces(retraced: list[tuple[Run, Result]]) -> None:
    """A stored response gets a trace only if it came out the same again, so that `--browse` changes no result."""
    changed_runs = {}
    different_count = 0
    for run, result in retraced:
        stored = run.samples[result.key]
        if (stored.response, stored.tokens) == (result.response, result.tokens):
            run.samples[result.key] = replace(stored, trace=result.trace)
            changed_runs[run.folder] = run
        else:
            different_count += 1
    for run in changed_runs.values():
        run.save_responses()
    if different_count:
        print(f"{different_count} stored responses came out differently this time, so they stay without a trace.")


def _to_result(job: _Job, response: Response) -> Result:
    model = job.plan.model
    problem = job.plan.benchmark.problems[job.key.row]
    token_ids = response.token_ids
    has_ended = model.has_ended(token_ids)
    text_ids = token_ids[:-1] if has_ended else token_ids
    return Result(
        row=job.key.row,
        sample=job.key.sample,
        question=problem.question,
        gold=problem.gold,
        response=model.decode(text_ids),
        final_text=final_text(model.tokenizer, text_ids, job.request.prompt_ids, model.thinking_tags),
        tokens=len(token_ids),
        switches=1 if job.plan.settings.soft else model.count_switches(token_ids),  # Soft Thinking is one long span
        cut_off=not has_ended,
        trace=make_trace(model, token_ids, response.top_logits) if response.top_logits else None,
    )
