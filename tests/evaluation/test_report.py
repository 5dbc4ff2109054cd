"""`hyrea report`: its metrics, its HTML page and its reward curves."""

import json
import sys
from html.parser import HTMLParser

from hyrea_plugins.evaluation.charts import Chart
from tests.support import tiny
from tests.support.evaluating import evaluate, hyrea


class Page(HTMLParser):
    """The tags, the attributes' names and the text of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.attributes = set()
        self.text = ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_the_axes_fit_the_data():
    chart = Chart.around([(4100, 81.5), (7900, 88)], 560, 320)
    assert (chart.x_ticks[0], chart.x_ticks[-1]) == (4000, 8000)
    assert (chart.y_ticks[0], chart.y_ticks[-1]) == (80, 88)
    assert (chart.x(4000), chart.y(88)) == (chart.left, chart.top)

    one_point = Chart.around([(20, 0)], 560, 320)
    assert (one_point.x(20), one_point.y(0)) == (one_point.left, one_point.bottom)


def test_text_stays_text_in_the_report(checkpoint, tmp_path):
    markup = '</pre></svg><script>alert(1)</script><img src onerror="x">{{ 7 * 7 }} &lt; é'
    (run,) = evaluate(tmp_path, f"<script>={checkpoint}", "--system", markup, questions=[markup, "Two?"])
    responses_file = run.folder / "responses.jsonl"
    results = [json.loads(line) for line in responses_file.read_text().splitlines()]
    for result in results:
        result["gold"] = markup
        result["trace"][0]["text"] = markup
        result["trace"][-1].update(in_span=True, readout=[[markup, 1.0]])
    responses_file.write_text("".join(json.dumps(result) + "\n" for result in results))

    assert hyrea("report", tmp_path / "out") == 0
    page = Page(tmp_path / "out" / "report.html")
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href", "onerror"} & page.attributes
    assert page.text.count(markup) == 6
    assert page.tags.count("svg") == 3
    assert "mark" in page.tags


def test_reward_curves_from_either_trainers_log(checkpoint, tmp_path, capsys):
    rewards = {"accuracy": 0.5, "format": 1.0, "latent": 0.25}
    easyr1_entry = {"step": 1, "reward": rewards, "actor": {"grad_norm": 1}}
    easyr1_log = tmp_path / "easyr1.jsonl"
    easyr1_log.write_text(f"{json.dumps(easyr1_entry)}\r\n\r\n")
    flat_rewards = {f"reward/{part}": reward for part, reward in rewards.items()}
    verl_entry = {"step": 2, "data": {"actor/grad_norm": 1, **flat_rewards}}
    verl_log = tmp_path / "verl.jsonl"
    verl_log.write_text(f'{json.dumps(verl_entry)}\n{{"step": 3, "da')  # its last line is half written

    evaluate(tmp_path, checkpoint, "--browse", 0, "--rewards", easyr1_log, "--rewards", verl_log)
    assert Page(tmp_path / "out" / "report.html").tags.count("polyline") == 3

    assert hyrea("report", tmp_path / "out", "--rewards", tmp_path / "own.jsonl") == 1
    assert "no step of a HyRea GRPO run" in capsys.readouterr().err

    easyr1_log.write_text(json.dumps({**easyr1_entry, "reward": {**rewards, "format": None}}))
    assert hyrea("report", tmp_path / "out", "--rewards", easyr1_log) == 1
    assert "reward/format at step 1 is None" in capsys.readouterr().err


def test_a_report_and_a_missing_file_do_not_wait_for_torch(checkpoint, tmp_path):
    evaluate(tmp_path, checkpoint)
    code = (
        "import sys\n"
        "from hyrea_plugins.cli import main\n"
        "report_status = main(['report', 'out'])\n"
        "eval_status = main(['eval', 'model', '-b', 'none.jsonl'])\n"
        "print(report_status, eval_status, 'torch' in sys.modules)"
    )
    assert "0 1 False" in tiny.run([sys.executable, "-c", code], tmp_path)
