"""A small task that is not math, with its data and its grader: follow what goes into a bag and what comes out.

python examples/packing.py FOLDER    writes train.jsonl, test.jsonl and dataset_info.json
examples/packing.py:grade            is the grader, for `hyrea.grader` and for `hyrea eval --grader`
"""

import argparse
import json
import random
from pathlib import Path

ITEMS = ["book", "cap", "comb", "cup", "key", "lamp", "map", "pen", "rope", "scarf", "soap", "towel"]
ANSWER_PREFIX = "Packed:"
ESSENTIAL_WEIGHT = 3
TRAIN_PROBLEMS = 4000
TEST_PROBLEMS = 200


def grade(response: str, gold: str, columns: dict[str, object]) -> float:
    """The weight of the items that both lists name, as a share of the weight of those that either names.

    So a wrong item costs as much as a missing one, and listing everything does not pay. The item in the row's column
    `essential` weighs three times as much as the others.
    """
    if response.count(ANSWER_PREFIX) != 1:
        return 0.0
    listed = _read_items(response.partition(ANSWER_PREFIX)[2])
    expected = _read_items(gold)

    def weight(items: set[str]) -> int:
        return sum(ESSENTIAL_WEIGHT if item == columns["essential"] else 1 for item in items)

    return weight(listed & expected) / weight(listed | expected)


def _read_items(text: str) -> set[str]:
    return {item.strip().lower() for item in text.strip().removesuffix(".").split(",")}


def make_problem(generator: random.Random) -> dict[str, str]:
    """A row with the question, a solution in steps for the cold start, the gold answer, and the essential item."""
    bag = generator.sample(ITEMS, 2)
    sentences = [f"A bag holds a {bag[0]} and a {bag[1]}."]
    steps = []
    for _ in range(4):
        if len(bag) > 1 and generator.random() < 0.4:
            item = generator.choice(bag)
            bag.remove(item)
            sentences.append(f"We take out the {item}.")
        else:
            item = generator.choice([other for other in ITEMS if other not in bag])
            bag.append(item)
            sentences.append(f"We put in a {item}.")
        steps.append(f"Then it holds {', '.join(bag)}.")
    answer = ", ".join(bag)
    return {
        "problem": " ".join([*sentences, "What is packed?"]),
        "solution": "\n".join([*steps, f"{ANSWER_PREFIX} {answer}."]),
        "answer": answer,
        "essential": generator.choice(bag),
    }


def write_data(folder: Path) -> None:
    generator = random.Random(0)
    rows_by_question: dict[str, dict[str, str]] = {}  # so that no test question is trained on
    while len(rows_by_question) < TRAIN_PROBLEMS + TEST_PROBLEMS:
        row = make_problem(generator)
        rows_by_question[row["problem"]] = row
    lines = [json.dumps(row) + "\n" for row in rows_by_question.values()]

    folder.mkdir(parents=True)
    (folder / "train.jsonl").write_text("".join(lines[:TRAIN_PROBLEMS]))
    (folder / "test.jsonl").write_text("".join(lines[TRAIN_PROBLEMS:]))
    dataset = {"file_name": "train.jsonl", "columns": {"prompt": "problem", "response": "solution"}}
    (folder / "dataset_info.json").write_text(json.dumps({"packing": dataset}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes the packing task's data.")
    parser.add_argument("folder", type=Path, help="a new folder")
    folder = parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} exists. Name a new folder, so that nothing is overwritten.")
    write_data(folder)
