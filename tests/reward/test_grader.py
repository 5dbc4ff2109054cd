"""The grader's subprocesses: their limits, their failures, and a user's own grader."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.reward import pool
from hyrea_plugins.reward.grader import grade

OWN = """
import os, time

def check(response, gold):
    print("not a reply")
    if response == "spin":
        while True: pass
    if response == "grow":
        return bool(bytearray(1 << 31))
    if response.startswith("wait"):
        time.sleep(float(response[4:]))
        return True
    faults = {"raise": lambda: 1 / 0, "score": lambda: 0.5, "exit": lambda: os._exit(3)}
    return faults[response]() if response in faults else response == gold
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    return f"{tmp_path}/own.py:check"


def test_no_answer_holds_up_the_others():
    endless = ["9^{9^{9^{9}}}", "(x+3)^{300000}", "(10^{9})!", "(" * 1500 + "1" + ")" * 1500]
    huge = ["1" * 10**6, "{" * 10**5, r"1}\boxed{" * 10**5, "1" * 3999 + "e", "1." * 1999]
    answers = [answer for hard in endless + huge for answer in (hard, r"\frac{2x+6}{2}")]
    with ThreadPoolExecutor(4) as threads:
        verdicts = list(threads.map(lambda answer: grade(rf"\boxed{{{answer}}}", "x+3", seconds=1.5), answers))
    assert not any(verdicts[::2])
    assert all(verdicts[1::2])


def test_a_users_grader_has_the_same_limits(own):
    responses = ["a", "spin", "b", "grow", "a", "wait60", "a"]
    assert [grade(response, "a", own, 0.2) for response in responses] == [True, None, False, None, True, None, True]


def test_time_in_the_queue_does_not_count(own, monkeypatch):
    """Together they wait for twice the time that one may take."""
    monkeypatch.setattr(pool, "MAX_PROCESSES", 1)
    with ThreadPoolExecutor(24) as threads:
        assert all(threads.map(lambda _: grade("wait0.1", "a", own, 0.2), range(24)))


@pytest.mark.parametrize(
    ("response", "cause"), [("raise", "ZeroDivisionError"), ("score", "True or False"), ("exit", "status 3")]
)
def test_a_grader_that_fails_is_an_error_and_not_a_zero(own, response, cause):
    with pytest.raises(HyReaError, match=cause):
        grade(response, "a", own)
    assert grade("a", "a", own)


@pytest.mark.parametrize("name", ["own", "missing.py:check", "os:sep"])
def test_a_grader_that_cannot_be_loaded(name):
    with pytest.raises(HyReaError, match=r"could not start.*hyrea\.grader"):
        grade("a", "a", name)


def test_a_broken_math_verify_is_an_error(monkeypatch, tmp_path):
    fake = "grader = LatexExtractionConfig = dict\nparse = verify = lambda *args, **kwargs: []"
    (tmp_path / "math_verify.py").write_text(fake)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(HyReaError, match="cannot parse LaTeX"):
        grade(r"\boxed{1.0}", "1", seconds=4)
