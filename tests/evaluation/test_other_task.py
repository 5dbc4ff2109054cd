"""The example of docs/other-tasks.md: its grader, and its commands on a tiny model."""

import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from hyrea_plugins.demo.model import make_model, make_tokenizer
from hyrea_plugins.evaluation.store import read_runs
from hyrea_plugins.utils.recipes import RECIPES
from tests.support import tiny, trainers

PAGE = Path(__file__).parents[2] / "docs/other-tasks.md"
MODULES = {"python": [], "llamafactory-cli": ["-m", "llamafactory.cli"], "hyrea": ["-m", "hyrea_plugins"]}


@pytest.mark.parametrize(
    ("response", "score"),
    [
        ("Then it holds pen.\nPacked: Map, key, cup.", 1),
        ("Packed: key", 3 / 5),
        ("Packed: cup, map", 2 / 5),
        ("Packed: cup, key, map, pen", 5 / 6),
        ("Packed: pen. Packed: cup, key, map", 0),
        ("cup, key, map", 0),
    ],
)
def test_the_grader_gives_partial_credit(response, score):
    grade = runpy.run_path(str(RECIPES / "packing.py"))["grade"]
    assert grade(response, "cup, key, map", columns={"essential": "key"}) == score


def run_documented(folder, start, *overrides, **environment):
    """Runs the page's command that starts with these words."""
    lines = re.findall(f"^{re.escape(start)}.*", PAGE.read_text().replace("\\\n", " "), re.MULTILINE)
    program, *arguments = shlex.split(lines[0], comments=True)
    return tiny.run([sys.executable, *MODULES[program], *arguments, *overrides], folder, **environment)


@pytest.mark.slow
@tiny.needs_verl
def test_the_documented_commands_on_a_tiny_model(tmp_path):
    pytest.importorskip("llamafactory")
    shutil.copytree(RECIPES, tmp_path / "examples")
    run_documented(tmp_path, "python examples/packing.py")
    rows = [json.loads(line) for line in (tmp_path / "data/packing/test.jsonl").read_text().splitlines()]
    tokenizer = make_tokenizer(f"{row['problem']}\n{row['solution']}" for row in rows)
    start = tiny.save(tmp_path / "random", make_model(tokenizer, seed=0), tokenizer)

    for_random_weights = ["max_steps=250", "per_device_train_batch_size=8", "learning_rate=3e-3"]
    in_one_process = ["preprocessing_num_workers=null", "dataloader_num_workers=0"]
    run_documented(
        tmp_path, "llamafactory-cli train", f"model_name_or_path={start}", *for_random_weights, *in_one_process
    )

    logging = ["trainer.logger=[console,file]", "trainer.val_before_train=false"]
    run_documented(tmp_path, "python -m verl.trainer.main_ppo", *logging, VERL_FILE_LOGGER_PATH="log.jsonl")
    steps = trainers.trainer_logs.read_steps([tmp_path / "log.jsonl"])
    assert len(steps) == 2
    for step in steps.values():
        assert 0.05 < step["reward/accuracy"] < 1
        assert step["reward/format"] > 0.5
        assert step["reward/spans"] > 0.5
        assert step["actor/grad_norm"] > 0

    output = run_documented(tmp_path, "hyrea eval", "--engine", "transformers")
    assert "graded by packing.py:grade" in output
    for run in read_runs(tmp_path / "outputs/eval"):
        assert "boxed" not in run.summary["prompt"]
        assert 5 < run.summary["metrics"]["accuracy"] < 100
        assert any(0 < result.score < 1 for result in run.results.values())
