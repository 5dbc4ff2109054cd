"""The demo's task, its clean-up of processes, and the whole of `hyrea demo`."""

import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from hyrea_plugins import split_steps
from hyrea_plugins.demo.processes import supervised
from hyrea_plugins.demo.task import make_problems
from tests.support import tiny
from tests.support.evaluating import hyrea

HYREA = str(Path(sys.executable).with_name("hyrea"))
TABLE_ROW = re.compile(
    r"^(?:SFT|HyRea).*? +(?P<accuracy>[\d.]+) +[\d.]+ to [\d.]+ +(?P<tokens>[\d.]+) +(?P<switches>[\d.]+) +[\d.]+%$",
    re.MULTILINE,
)


def test_each_step_needs_the_result_of_the_one_before():
    problems = make_problems(2000, seed=0)
    without_the_noun = {re.sub(r"[a-z]+\.", "", row["problem"], count=1) for row in problems}
    assert len(without_the_noun) == 2000
    for row in problems[:100]:
        count = re.search(r"\d", row["problem"]).group()
        *steps, answer = split_steps(row["solution"])
        for step in steps:
            formula, result = re.search(r"leaves (.*) = (\d)", step).groups()
            assert count in formula.split()
            assert eval(formula) == int(result)
            count = result
        assert len(steps) == 5
        assert answer == rf"\boxed{{{count}}}"
        assert row["answer"] == count


def test_an_orphan_in_a_session_of_its_own_is_killed(tmp_path):
    command = ["sh", "-c", "setsid sleep 300 & echo $!"]
    with supervised(command, tmp_path / "log", tmp_path, {"PATH": "/usr/bin:/bin"}) as process:
        process.wait()
        orphan = psutil.Process(int((tmp_path / "log").read_text()))
        assert orphan.is_running()
    assert not orphan.is_running()


@tiny.needs_verl
def test_ctrl_c_leaves_no_process(tmp_path):
    def restore_ctrl_c():
        """A test run in the background ignores SIGINT, and its children would inherit that."""
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    demo = subprocess.Popen([HYREA, "demo", "--output", tmp_path], preexec_fn=restore_ctrl_c)
    while demo.poll() is None and not (tmp_path / "logs" / "sft.log").exists():
        time.sleep(0.2)
    time.sleep(1)
    children = psutil.Process(demo.pid).children(recursive=True)
    demo.send_signal(signal.SIGINT)
    assert demo.wait(timeout=60) == 130
    assert children
    assert not any(child.is_running() for child in children)


@tiny.needs_verl
def test_a_folder_in_use_is_not_overwritten(tmp_path, capsys):
    (tmp_path / "train.jsonl").write_text("earlier work")
    assert hyrea("demo", "--output", tmp_path) == 1
    assert "not an empty folder" in capsys.readouterr().err
    assert (tmp_path / "train.jsonl").read_text() == "earlier work"


@tiny.needs_verl
@pytest.mark.slow
def test_the_demo_saves_tokens_at_the_same_accuracy(tmp_path):
    output = subprocess.run([HYREA, "demo", "--output", tmp_path], capture_output=True, text=True, check=True).stdout
    sft, _, after_grpo = TABLE_ROW.finditer(output)
    assert float(after_grpo["accuracy"]) > max(90, float(sft["accuracy"]) - 2)
    assert float(after_grpo["tokens"]) <= 0.6 * float(sft["tokens"])
    assert float(after_grpo["switches"]) >= 1
    assert "Rewards during GRPO" in (tmp_path / "eval" / "report.html").read_text()
