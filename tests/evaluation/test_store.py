"""Stopping, resuming, and the report."""

import json
import shutil
import sys
from html.parser import HTMLParser
from itertools import islice

import pytest
from filelock import FileLock

from hyrea_plugins.evaluation.transformers_engine import TransformersEngine
from tests.support import tiny
from tests.support.evaluating import evaluate, hyrea, responses


@pytest.fixture
def asked(monkeypatch):
    """How many requests each call of the engine got."""
    counts, stock = [], TransformersEngine.generate
    monkeypatch.setattr(TransformersEngine, "generate", lambda *args: counts.append(len(args[1])) or stock(*args))
    return counts


def test_a_stopped_run_answers_only_what_is_missing(checkpoint, tmp_path, asked):
    (whole,) = evaluate(tmp_path, checkpoint)
    shutil.rmtree(tmp_path / "out")
    stock = TransformersEngine.generate

    def stopped(*args):
        yield from islice(stock(*args), 5)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TransformersEngine, "generate", stopped)
        evaluate(tmp_path, checkpoint, status=130)
    file = whole.folder / "responses.jsonl"
    file.write_bytes(file.read_bytes()[:-9])  # as a kill leaves it
    assert hyrea("report", tmp_path / "out") == 1
    (resumed,) = evaluate(tmp_path, checkpoint)
    assert responses(resumed) == responses(whole)
    assert len(list(map(json.loads, file.read_text().splitlines()))) == 8
    assert len(evaluate(tmp_path, shutil.copytree(checkpoint, tmp_path / "moved"), "--batch-size", 8)) == 1
    assert asked == [8, 8, 4]


def test_other_settings_never_share_responses(checkpoint, tmp_path, asked):
    model = shutil.copytree(checkpoint, tmp_path / "model")
    changes = [[], ["--max-tokens", 9], ["--temperature", 1], ["--temperature", 1, "--seed", 1], ["--system", "Be."]]
    for change in changes:
        evaluate(tmp_path, model, *change, questions=["One?", "Two?"])
    evaluate(tmp_path, model, questions=["One?", "Three?"])
    tiny.save(model, *tiny.hyrea_model(latents_per_span=2, banned_bias=-16.0))
    runs = evaluate(tmp_path, model, questions=["One?", "Two?"])
    assert asked == [2] * 7
    assert len(runs) == 7
    assert responses(runs[2]) != responses(runs[3])


def test_a_run_that_is_in_use_damaged_or_newer_is_left_alone(checkpoint, tmp_path, capsys):
    (run,) = evaluate(tmp_path, checkpoint)
    with FileLock(run.folder / ".lock"):
        evaluate(tmp_path, checkpoint, status=1)
    assert "Another process" in capsys.readouterr().err
    for name, old, new, cause in [("responses.jsonl", '"row"', "", "damaged"), ("summary.json", ": 1", ": 2", "newer")]:
        changed = (run.folder / name).read_text().replace(old, new, 1)
        (run.folder / name).write_text(changed)
        evaluate(tmp_path, checkpoint, status=1)
        assert cause in capsys.readouterr().err
        assert (run.folder / name).read_text() == changed


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_text_stays_text_in_the_report(checkpoint, tmp_path):
    markup = '</pre></svg><script>alert(1)</script><img src onerror="x">{{ 7 * 7 }} &lt; é'
    (run,) = evaluate(tmp_path, f"<script>={checkpoint}", "--system", markup, questions=[markup, "Two?"])
    rows = [json.loads(line) for line in (run.folder / "responses.jsonl").read_text().splitlines()]
    for row in rows:
        row["gold"] = row["trace"][0]["text"] = markup
        row["trace"][-1].update(in_span=True, readout=[[markup, 1.0]])
    (run.folder / "responses.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert hyrea("report", tmp_path / "out") == 0
    page = Page(tmp_path / "out" / "report.html")
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert page.text.count(markup) == 6
    assert page.tags.count("svg") == 3
    assert "mark" in page.tags


def test_reward_curves_from_either_trainers_log(checkpoint, tmp_path, capsys):
    rewards = {"accuracy": 0.5, "format": 1.0, "latent": 0.25}
    easyr1 = {"step": 1, "reward": rewards, "actor": {"grad_norm": 1}}
    verl = {"step": 2, "data": {"actor/grad_norm": 1, **{f"reward/{name}": x for name, x in rewards.items()}}}
    (tmp_path / "a").write_text(f"{json.dumps(easyr1)}\r\n\r\n")
    (tmp_path / "b").write_text(f'{json.dumps(verl)}\n{{"step": 3, "da')
    evaluate(tmp_path, checkpoint, "--browse", 0, "--rewards", tmp_path / "a", "--rewards", tmp_path / "b")
    assert Page(tmp_path / "out" / "report.html").tags.count("polyline") == 3
    assert hyrea("report", tmp_path / "out", "--rewards", tmp_path / "own.jsonl") == 1
    assert "no step of a HyRea GRPO run" in capsys.readouterr().err
    (tmp_path / "a").write_text(json.dumps({**easyr1, "reward": {**rewards, "format": None}}))
    assert hyrea("report", tmp_path / "out", "--rewards", tmp_path / "a") == 1
    assert "reward/format at step 1 is None" in capsys.readouterr().err


def test_a_report_and_a_missing_file_do_not_wait_for_torch(checkpoint, tmp_path):
    evaluate(tmp_path, checkpoint)
    calls = "main(['report', 'out']), main(['eval', 'model', '-b', 'none.jsonl'])"
    code = f"import sys; from hyrea_plugins.cli import main; print({calls}, 'torch' in sys.modules)"
    assert "0 1 False" in tiny.run([sys.executable, "-c", code], tmp_path)


def test_a_mistyped_model_folder_is_named(tmp_path, capsys):
    evaluate(tmp_path, "saves/hyrae", status=1)
    assert "There is no folder" in capsys.readouterr().err
