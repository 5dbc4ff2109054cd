"""A user's own grader: what it may ask for and return, its limits, and its failures."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.reward import pool
from hyrea_plugins.reward.user_grader import UserGrader

GRADERS = """
import decimal, fractions, functools, multiprocessing, os, time

def run(code, gold):
    print("not a reply")
    return eval(code)

def spin(pid_file=None):
    if pid_file:
        with open(pid_file, "w") as file:
            file.write(str(os.getpid()))
    while True:
        pass

def in_child(pid_file):
    child = multiprocessing.get_context("fork").Process(target=spin, args=[pid_file])
    child.start()
    child.join()

def two(response, gold): return (response, gold) == ("r", "g")
def two_under_other_names(question, columns): return (question, columns) == ("r", "g")
def with_a_default(response, gold, tolerance=1): return tolerance == 1
def with_stars(*args, **kwargs): return (args, kwargs) == (("r", "g"), {})
def with_question(response, gold, question): return question == "q"
def with_both(response, gold, columns, *, question): return (question, columns) == ("q", {"tests": [1, None]})
decorated = functools.wraps(with_both)(lambda *args, **kwargs: with_both(*args, **kwargs))

def one(response): return True
def with_unknown(response, gold, tests): return True
"""


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("graders") / "graders.py"
    path.write_text(GRADERS)
    return path


def score_of(file, code, seconds=5.0):
    return UserGrader(f"{file}:run", seconds).score(code, "gold", "question", {})


@pytest.mark.parametrize(
    "function",
    ["two", "two_under_other_names", "with_a_default", "with_stars", "with_question", "with_both", "decorated"],
)
def test_it_gets_what_it_asks_for_and_no_more(file, function):
    grader = pickle.loads(pickle.dumps(UserGrader(f"{file}:{function}", 5.0)))
    assert grader.wants_columns == (function in ("with_both", "decorated"))
    assert grader.score("r", "g", "q", {"tests": [1, None]}) == 1


@pytest.mark.parametrize("function", ["one", "with_unknown"])
def test_it_may_not_ask_for_anything_else(file, function):
    with pytest.raises(HyReaError, match=r"Its parameters are \(response.*`columns` is a dict"):
        UserGrader(f"{file}:{function}", 5.0).check()


@pytest.mark.parametrize("name", ["no_colon", "missing.py:check", "os:sep"])
def test_a_grader_that_cannot_be_loaded(name):
    with pytest.raises(HyReaError, match=r"could not start.*hyrea\.grader"):
        UserGrader(name, 5.0).check()


def test_a_score_is_any_number_from_0_to_1(file):
    codes = ["True", "False", "1", "0", "0.25", "fractions.Fraction(1, 8)", "decimal.Decimal('0.5')"]
    scores = [score_of(file, code) for code in codes]
    assert scores == [1, 0, 1, 0, 0.25, 0.125, 0.5]
    assert {type(score) for score in scores} == {float}


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        *((code, "from 0 to 1, but returned") for code in ["float('nan')", "1.01", "-0.5", "None", "'0.5'", "[0.5]"]),
        ("1 / 0", "ZeroDivisionError"),
        ("os._exit(3)", "status 3"),
    ],
)
def test_a_grader_that_fails_is_an_error_and_not_a_zero(file, code, cause):
    with pytest.raises(HyReaError, match=cause):
        score_of(file, code)
    assert score_of(file, "1") == 1


def test_it_has_limits_on_time_and_memory(file):
    codes = ["1", "spin()", "0", "bool(bytearray(1 << 31))", "1", "time.sleep(60)", "1"]
    assert [score_of(file, code, seconds=0.2) for code in codes] == [1, None, 0, None, 1, None, 1]


def test_a_program_that_it_started_ends_with_it(file, tmp_path):
    pid_file = tmp_path / "pid"
    assert score_of(file, f"in_child({str(pid_file)!r})", seconds=0.2) is None
    command_line = Path("/proc", pid_file.read_text(), "cmdline")  # which is empty for a process that has ended
    for _ in range(100):
        if not command_line.exists() or not command_line.read_bytes():
            return
        time.sleep(0.1)
    pytest.fail("The grader's child is still running.")


def test_time_in_the_queue_does_not_count(file, monkeypatch):
    """Together they wait for longer than one may take."""
    monkeypatch.setattr(pool, "MAX_PROCESSES", 1)
    with ThreadPoolExecutor(24) as threads:
        assert all(threads.map(lambda _: score_of(file, "time.sleep(0.08) or 1", seconds=0.25), range(24)))


def test_the_fingerprint_follows_its_file_and_the_users_modules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("grader.py").write_text("import csv, share\ndef check(response, gold): return share.SHARE")
    Path("share.py").write_text("SHARE = 0.5")

    def pin():
        return UserGrader(f"{tmp_path}/grader.py:check", 5.0).pinned()

    first = pin()
    assert pin() == first
    Path("share.py").write_text("SHARE = 0.25")
    second = pin()
    assert second.score("r", "g", "q", {}) == 0.25
    Path("grader.py").write_text("def check(response, gold): return 1")
    assert len({first, second, pin()}) == 3
    with pytest.raises(HyReaError, match="edited while it was in use"):
        first.score("r", "g", "q", {})
