"""Times grading with empty caches against a serial math-verify loop, each in a new process.

    python -m benchmarks.reward.grading outputs.jsonl

The file is JSONL as Qwen2.5-Math's evaluation writes it: the gold answer in `gt`, the responses in `code`, and that
program's verdicts in `score`.
"""

import argparse
import json
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

REPEATS = 3

GradeAll = Callable[[list[str], list[str]], list[bool]]


class Timing(NamedTuple):
    seconds: float
    seconds_with_start_up: float
    verdicts: list[bool]


def plain_loop(responses: list[str], golds: list[str]) -> list[bool]:
    from math_verify import parse, verify

    return [verify(parse(f"${gold}$"), parse(response)) for response, gold in zip(responses, golds, strict=True)]


def our_loop(responses: list[str], golds: list[str]) -> list[bool]:
    from hyrea_plugins import is_correct

    return list(map(is_correct, responses, golds))


def our_threads(responses: list[str], golds: list[str]) -> list[bool]:
    from hyrea_plugins import is_correct
    from hyrea_plugins.reward.pool import MAX_PROCESSES

    with ThreadPoolExecutor(MAX_PROCESSES) as threads:
        return list(threads.map(is_correct, responses, golds))


def time_grading(grade_all: GradeAll, responses: list[str], golds: list[str]) -> Timing:
    start = time.perf_counter()
    grade_all([r"\boxed{2^{-7}}"], ["0.0078125"])  # it takes algebra, which sets off the start-up; the file lacks it
    ready = time.perf_counter()
    verdicts = grade_all(responses, golds)
    end = time.perf_counter()
    return Timing(end - ready, end - start, verdicts)


def best_timing(grade_all: GradeAll, responses: list[str], golds: list[str]) -> Timing:
    timings = []
    for _ in range(REPEATS):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as new_process:
            timings.append(new_process.submit(time_grading, grade_all, responses, golds).result())
    return min(timings, key=lambda timing: timing.seconds)


def format_time(seconds: float, baseline_seconds: float) -> str:
    return f"{seconds:.2f} s, {baseline_seconds / seconds:.1f} x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("outputs", type=Path)
    args = parser.parse_args()
    rows = [json.loads(line) for line in args.outputs.read_text().splitlines()]
    responses = [response for row in rows for response in row["code"]]
    golds = [row["gt"] for row in rows for _ in row["code"]]
    file_verdicts = [verdict for row in rows for verdict in row["score"]]

    timings = {grade_all: best_timing(grade_all, responses, golds) for grade_all in (plain_loop, our_loop, our_threads)}
    baseline = timings[plain_loop]
    for grade_all, timing in timings.items():
        warm = format_time(timing.seconds, baseline.seconds)
        cold = format_time(timing.seconds_with_start_up, baseline.seconds_with_start_up)
        graded = zip(golds, timing.verdicts, file_verdicts, strict=True)
        differing = [gold for gold, verdict, file_verdict in graded if verdict != file_verdict]
        print(f"{grade_all.__name__:12}{warm}; with start-up {cold}; differs from the file on: {differing}")


if __name__ == "__main__":
    main()
