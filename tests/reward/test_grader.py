"""The grader's subprocesses: their limits and their failures."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.reward import pool
from hyrea_plugins.reward.grader import grade


@pytest.fixture
def install_fake_math_verify(monkeypatch, tmp_path):
    """Gives new subprocesses a math-verify that parses nothing, and whose `parser` module has the given text."""

    def install(parser_source):
        package = tmp_path / "math_verify"
        package.mkdir()
        (package / "__init__.py").write_text("verify = lambda *_, **__: False")
        (package / "parser.py").write_text(parser_source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    return install


def test_no_answer_holds_up_the_others():
    endless = ["9^{9^{9^{9}}}", "(x+3)^{300000}", "(10^{9})!", "(" * 1500 + "1" + ")" * 1500]
    huge = [
        "1" * 10**6,
        "{" * 10**5,
        r"1}\boxed{" * 10**5,
        "1" * 3999 + "e",
        "1." * 1999,
        "^(" * 1999,
        r"\text{" * 500 + "}" * 500,
    ]
    easy = r"\frac{2x+6}{2}"
    answers = [answer for hard in endless + huge for answer in (hard, easy)]

    def grade_answer(answer):
        return grade(rf"\boxed{{{answer}}}", "x+3", seconds=1.5)

    with ThreadPoolExecutor(4) as threads:
        verdicts = list(threads.map(grade_answer, answers))
    assert not any(verdicts[::2])
    assert all(verdicts[1::2])


def test_a_broken_math_verify_is_an_error(install_fake_math_verify):
    install_fake_math_verify("def parse_latex_cached(latex): ...")
    with pytest.raises(HyReaError, match="cannot parse LaTeX"):
        grade(r"\boxed{2^0}", "1", seconds=4)  # no other test has this limit, so a new pool starts


def test_a_math_verify_whose_symbol_has_moved_is_an_error(install_fake_math_verify):
    install_fake_math_verify("def renamed_parse(latex): ...")
    expected = r"could not start.*math_verify\.parser:parse_latex_cached.*Install a supported math-verify"
    with pytest.raises(HyReaError, match=expected):
        pool.GraderProcess(None, seconds=4).check()
