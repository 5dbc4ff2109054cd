"""Reading benchmarks and users' own files, multiple-choice ones included."""

import json
from collections import Counter

import pytest

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.evaluation.benchmarks import load_benchmark
from hyrea_plugins.evaluation.catalog import HUB_BENCHMARKS
from hyrea_plugins.evaluation.multiple_choice import is_correct_choice


def write(path, rows):
    """Writes text as it is, and a list of rows as JSON lines."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(rows if isinstance(rows, str) else "\n".join(map(json.dumps, rows)))
    return str(path)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("a.jsonl", [{"problem": "Sum?", "solution": r"Not \boxed{8}", "answer": "7"}]),
        ("a.jsonl", [{"problem": "Sum?", "question": "Sum?", "answer": 7}]),
        ("a.jsonl", [{"problem": "Sum?", "solution": r"It is \boxed{7}."}]),
        ("a.jsonl", [{"question": "Sum?", "final_answer": ["7"], "solution": ["Long."]}]),
        ("a.jsonl", [{"question": "Sum?", "answer": "3 + 4\n#### 7"}]),
        ("a.jsonl", [{"prompt": [{"role": "user", "content": "Sum?"}], "reward_model": {"ground_truth": "7"}}]),
        ("aime.jsonl", [{"id": 60, "problem": "Sum?", "solution": "Long.", "answer": "7", "url": "", "year": "2024"}]),
        ("a=b.csv", "\ufeffID, Question ,ANSWER\r\n1,Sum?,7\r\n,,\r\n"),
        ("a.csv", "question,answer\nSum?,7\nTotal,7\n"),
    ],
)
def test_the_usual_layouts(tmp_path, name, rows):
    assert load_benchmark(write(tmp_path / name, rows)).problems == {1: ("Sum?", "7")}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([{"q": "x", "answer": 1}], r"no question column.*it has \['q', 'answer'\]"),
        ([{"question": "x", "a": 1}], r"no answer column.*it has \['question', 'a'\]"),
        ([{"question": "x", "prompt": "y", "answer": 1}], "each could be the question"),
        ([{"question": "x", "choices": ["a", "b"], "answer": 2}], "Row 1.*index from 0"),
        ([{"question": "x", "choices": "a or b", "answer": 0}], "JSON list"),
        ([{"question": "\ud83d", "answer": 0}], "half of a character"),
    ],
)
def test_a_file_that_is_unclear_is_explained(tmp_path, rows, cause):
    with pytest.raises(HyReaError, match=cause):
        load_benchmark(write(tmp_path / "a.jsonl", rows))


def test_named_columns_and_rows_that_are_left_out(tmp_path, capsys):
    source = write(tmp_path / "a.csv", "q,a\nOne?,\nTwo?,2\nThree?,3\n")
    assert load_benchmark(source, question_key="q", answer_key="a", limit=1).problems == {2: ("Two?", "2")}
    assert "such as row 1" in capsys.readouterr().out
    with pytest.raises(HyReaError, match="one of the benchmarks: math500"):
        load_benchmark("math50")


def write_hub_clone(folder, configs):
    """Each split of each config has one question, which is their two names."""
    card = ["---", "configs:"]
    for config in configs:
        card += [f"- config_name: {config}", "  data_files:"]
        for split in ("train", "test"):
            write(folder / config / f"{split}.jsonl", [{"question": f"{config} {split}", "answer": "1"}])
            card += [f"  - split: {split}", f"    path: {config}/{split}.jsonl"]
    write(folder / "README.md", "\n".join([*card, "---"]))


@pytest.mark.parametrize("name", HUB_BENCHMARKS)
def test_each_name_loads_its_config_and_split(name, tmp_path, monkeypatch):
    """`datasets` takes a folder for the hub's dataset of the same name."""
    pytest.importorskip("datasets")
    title, hub_id, config, split = HUB_BENCHMARKS[name]
    config = config or "default"
    write_hub_clone(tmp_path / hub_id, configs=[config, "other"])
    monkeypatch.chdir(tmp_path)
    for argument in (name.upper(), f"{name}={tmp_path / hub_id}"):
        benchmark = load_benchmark(argument)
        assert benchmark.name == title
        assert benchmark.problems[1].question == f"{config} {split}"


@pytest.mark.parametrize("layout", ["index", "letter", "gpqa"])
def test_choices_are_shuffled_by_the_seed_and_keep_their_answer(tmp_path, layout):
    wrong = {f"Incorrect Answer {number}": f"no {number}" for number in (1, 2, 3)}
    choices = [*wrong.values(), "yes"]
    columns = {
        "index": {"choices": choices, "answer": 3},
        "letter": {"choices": json.dumps(choices), "answer": "d"},
        "gpqa": {"Correct Answer": "yes\n", **wrong},
    }
    source = write(tmp_path / "a.jsonl", [{"Question": f"Is it {number}?", **columns[layout]} for number in range(200)])
    problems = load_benchmark(source).problems
    assert all(f"\n{gold}. yes\n" in question for question, gold in problems.values())
    letter_counts = Counter(problem.gold for problem in problems.values())
    assert min(letter_counts[letter] for letter in "ABCD") > 30
    assert load_benchmark(source).problems == problems
    assert load_benchmark(source, seed=1).problems != problems


@pytest.mark.parametrize("last_choice", ["All of the above", "Both A and B", "(a) or (b)", "None of these"])
def test_choices_that_name_others_stay_in_order(tmp_path, last_choice):
    rows = [{"question": f"Is it {number}?", "choices": ["x", "y", last_choice], "answer": 2} for number in range(20)]
    problems = load_benchmark(write(tmp_path / "a.jsonl", rows)).problems
    assert {problem.gold for problem in problems.values()} == {"C"}


def test_a_choice_is_graded_by_its_letter():
    right = ["B", "(B)", r"\text{B}", r"\textbf{(B)}\ 12", "B. Bees and wasps", "B: x"]
    wrong = ["A", "Bees", "b", "B, C", "(B) or (C)", "", "AB"]
    assert [answer for answer in right + wrong if is_correct_choice(rf"\boxed{{{answer}}}", "B")] == right
