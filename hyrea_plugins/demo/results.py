"""Each model's responses to the held-out problems. As a program, it evaluates the models that it is given."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from ..evaluation.runs import Result, evaluate
from .commands import MAX_TOKENS

FORMAT_VERSION = 1


def _path(folder: Path, model: str) -> Path:
    return folder / f"responses_{Path(model).parts[0]}.json"


def write(folder: Path, model: str) -> None:
    problems = [json.loads(line) for line in (folder / "test.jsonl").read_text().splitlines()]
    questions, golds = ([problem[key] for problem in problems] for key in ("problem", "answer"))
    results = evaluate(str(folder / model), questions, golds, MAX_TOKENS)
    saved = {"format_version": FORMAT_VERSION, "model": model, "results": list(map(asdict, results))}
    _path(folder, model).write_text(json.dumps(saved, indent=1))
    print(f"Evaluated {model}")


def read(folder: Path, model: str) -> list[Result]:
    return [Result(**result) for result in json.loads(_path(folder, model).read_text())["results"]]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        write(Path.cwd(), name)
