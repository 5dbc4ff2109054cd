"""Grading with empty caches, against a serial math-verify loop, each in a new process.

The file is JSONL as Qwen2.5-Math's evaluation writes it: `gt`, the responses in `code`, and its verdicts in `score`.
"""

import argparse
import json
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path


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


def timed(way: Callable[..., list[bool]], *columns: list[str]) -> tuple[float, float, list[bool]]:
    """The seconds without and with start-up, which one answer that is not in the file sets off."""
    start = time.perf_counter()
    way([r"\boxed{\frac{1}{128}}"], ["0.0078125"])
    started = time.perf_counter()
    verdicts = way(*columns)
    return time.perf_counter() - started, time.perf_counter() - start, verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outputs", type=Path)
    rows = list(map(json.loads, parser.parse_args().outputs.read_text().splitlines()))
    responses, given = ([each for row in rows for each in row[key]] for key in ("code", "score"))
    golds = [row["gt"] for row in rows for _ in row["code"]]
    base = None
    for way in (plain_loop, our_loop, our_threads):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
            *seconds, verdicts = min(fresh.submit(timed, way, responses, golds).result() for _ in range(3))
        base = base or seconds
        differing = [gold for gold, ours, theirs in zip(golds, verdicts, given, strict=True) if ours != theirs]
        warm, cold = (f"{own:.2f} s, {plain / own:.1f} x" for own, plain in zip(seconds, base, strict=True))
        print(f"{way.__name__:12}{warm}; with start-up {cold}; differs from the file on: {differing}")


if __name__ == "__main__":
    main()
