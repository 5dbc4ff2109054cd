"""Counts the wrong answers that a grader accepts, and the right ones that it rejects, among changed golds.

    python -m benchmarks.reward.mutations DATA_FOLDER

It reads the golds of every JSONL and Parquet file under the folder, and changes each distinct one in every way that
tests/support/mutations.py knows.
"""

import argparse
import json
import random
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet

from hyrea_plugins import is_correct
from hyrea_plugins.reward.answers import gold_answer
from tests.support.mutations import Case, mutate

GOLD_COLUMNS = ("reward_model", "final_answer", "gt", "answer", "solution", "response")  # the first that a row has


def read_golds(folder: Path) -> Iterator[str]:
    rows = [json.loads(line) for path in folder.rglob("*.jsonl") for line in path.read_bytes().splitlines()]
    rows += [row for path in folder.rglob("*.parquet") for row in pyarrow.parquet.read_table(path).to_pylist()]
    for row in rows:
        cell = next(row[column] for column in GOLD_COLUMNS if column in row)
        gold = gold_answer(cell["ground_truth"] if isinstance(cell, dict) else cell)
        if gold:
            yield gold


def stock_is_correct(response: str, gold: str) -> bool:
    """math-verify with its defaults. The gold is boxed, since from bare LaTeX it would read only the first number."""
    from math_verify import parse, verify

    return verify(parse(rf"\boxed{{{gold}}}"), parse(response))


def report(name: str, cases: list[Case], mistakes: list[Case]) -> None:
    totals = Counter(case.kind for case in cases)
    missed = Counter(case.kind for case in mistakes)
    for is_right, label in ((False, "wrong answers accepted"), (True, "right answers rejected")):
        kinds = sorted({case.kind for case in cases if case.is_right == is_right})
        print(f"{name}: {sum(missed[kind] for kind in kinds)} of {sum(totals[kind] for kind in kinds)} {label}")
        for kind in kinds:
            print(f"  {kind:20}{missed[kind]:6} of {totals[kind]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sample", type=int, help="grade only this many of the cases, drawn at random")
    parser.add_argument("--stock", action="store_true", help="also grade them with math-verify alone")
    args = parser.parse_args()
    golds = sorted(set(read_golds(args.folder)))
    cases = [case for gold in golds for case in mutate(gold, args.seed)]
    print(f"{len(golds)} distinct golds, {len(cases)} cases")
    if args.sample:
        cases = random.Random(args.seed).sample(cases, args.sample)

    mistakes = [case for case in cases if is_correct(case.response, case.gold) != case.is_right]
    for case in mistakes:
        print(f"{case.kind}: {case.gold}    {case.response}")
    report("HyRea", cases, mistakes)
    if args.stock:
        mistakes = [case for case in cases if stock_is_correct(case.response, case.gold) != case.is_right]
        report("math-verify", cases, mistakes)


if __name__ == "__main__":
    main()
