"""The grader's subprocesses: their limits, their failures, and a user's own grader."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.reward import pool
from hyrea_plugins.reward.grader import grade

USER_GRADER = """
import os
import time

def check(response, gold):
    print("not a reply")
    if response == "spin":
        while True:
            pass
    if response == "grow":
        return bool(bytearray(1 << 31))
    if response.startswith("wait"):
        time.sleep(float(response.removeprefix("wait")))
        return True
    if response == "raise":
        return 1 / 0
    if response == "half":
        return 0.5
    if response == "exit":
        os._exit(3)
    return response == gold
"""


@pytest.fixture
def user_grader(tmp_path):
    path = tmp_path / "user_grader.py"
    path.write_text(USER_GRADER)
    return f"{path}:check"


@pytest.fixture
def install_fake_math_verify(monkeypatch, tmp_path):
    """Gives new subprocesses a math-verify that parses nothing, and whose `grader` module has the given text."""

    def install(grader_source):
        package = tmp_path / "math_verify"
        package.mkdir()
        (package / "__init__.py").write_text("LatexExtractionConfig = dict\nparse = verify = lambda *_, **__: []")
        (package / "grader.py").write_text(grader_source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return install


def test_no_answer_holds_up_the_others():
    endless = ["9^{9^{9^{9}}}", "(x+3)^{300000}", "(10^{9})!", "(" * 1500 + "1" + ")" * 1500]
    huge = ["1" * 10**6, "{" * 10**5, r"1}\boxed{" * 10**5, "1" * 3999 + "e", "1." * 1999]
    easy = r"\frac{2x+6}{2}"
    answers = [answer for hard in endless + huge for answer in (hard, easy)]

    def grade_answer(answer):
        return grade(rf"\boxed{{{answer}}}", "x+3", seconds=1.5)

    with ThreadPoolExecutor(4) as threads:
        verdicts = list(threads.map(grade_answer, answers))
    assert not any(verdicts[::2])
    assert all(verdicts[1::2])


def test_a_users_grader_has_the_same_limits(user_grader):
    responses = ["a", "spin", "b", "grow", "a", "wait60", "a"]
    verdicts = [grade(response, "a", user_grader, seconds=0.2) for response in responses]
    assert verdicts == [True, None, False, None, True, None, True]


def test_time_in_the_queue_does_not_count(user_grader, monkeypatch):
    """Together they wait for twice the time that one may take."""
    monkeypatch.setattr(pool, "MAX_PROCESSES", 1)
    with ThreadPoolExecutor(24) as threads:
        assert all(threads.map(lambda _: grade("wait0.1", "a", user_grader, seconds=0.2), range(24)))


@pytest.mark.parametrize(
    ("response", "cause"), [("raise", "ZeroDivisionError"), ("half", "True or False"), ("exit", "status 3")]
)
def test_a_grader_that_fails_is_an_error_and_not_a_zero(user_grader, response, cause):
    with pytest.raises(HyReaError, match=cause):
        grade(response, "a", user_grader)
    assert grade("a", "a", user_grader)


@pytest.mark.parametrize("name", ["no_colon", "missing.py:check", "os:sep"])
def test_a_grader_that_cannot_be_loaded(name):
    with pytest.raises(HyReaError, match=r"could not start.*hyrea\.grader"):
        grade("a", "a", name)


def test_a_broken_math_verify_is_an_error(install_fake_math_verify):
    install_fake_math_verify("def sympy_numeric_eq(): ...")
    with pytest.raises(HyReaError, match="cannot parse LaTeX"):
        grade(r"\boxed{1.0}", "1", seconds=4)  # no other test has this limit, so a new pool starts


def test_a_math_verify_whose_symbol_has_moved_is_an_error(install_fake_math_verify):
    install_fake_math_verify("def renamed_numeric_eq(): ...")
    expected = r"could not start.*math_verify\.grader:sympy_numeric_eq.*Install a supported math-verify"
    with pytest.raises(HyReaError, match=expected):
        pool.GraderProcess(None, seconds=4).check()


def test_math_verify_is_patched_only_on_request(tmp_path):
    """Our own use of the grader leaves the caller's math-verify as it is."""
    code = """
import hyrea_plugins
from math_verify import parse, verify

assert not hyrea_plugins.is_correct(r"\\boxed{0.0000002}", "0.0000001")
assert verify(parse("0.0000001"), parse("0.0000002"))
hyrea_plugins.hook.require("math-verify")
assert not verify(parse("0.0000001"), parse("0.0000002"))
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
