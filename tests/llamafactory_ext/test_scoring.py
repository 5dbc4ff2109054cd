"""`hyrea score`, and the cache that it shares with training."""

import json
import shutil
import sys

import numpy as np
import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from hyrea_plugins import cli
from llamafactory_ext import starting_model
from tests.support import sft, tiny

pytestmark = pytest.mark.usefixtures("scored")


def hyrea_score(settings, *more):
    return cli.main(["score", str(sft.RECIPE), *sft.overrides(settings), *more])


def test_the_cache_is_keyed_by_model_tokenizer_template_and_data(settings, tmp_path, scored):
    def scores_anew(**changes):
        scored.clear()
        assert hyrea_score({**settings, **changes}) == 0
        return bool(scored)

    assert scores_anew()
    moved = shutil.copytree(settings["model_name_or_path"], tmp_path / "moved")
    assert not scores_anew(model_name_or_path=moved, hyrea={"latents_per_span": 2}, finetuning_type="lora")
    assert scores_anew(default_system="Think.")

    merges = json.loads((moved / "tokenizer.json").read_text())
    del merges["model"]["merges"][5:]
    other = shutil.copytree(moved, tmp_path / "other tokenizer")
    (other / "tokenizer.json").write_text(json.dumps(merges))
    assert scores_anew(model_name_or_path=other)

    model = AutoModelForCausalLM.from_pretrained(settings["model_name_or_path"])
    model.lm_head.weight.data[7, 3] += 0.01
    model.save_pretrained(moved)
    assert scores_anew(model_name_or_path=moved)

    sft.write_rows(tmp_path, sft.ROWS[::-1])
    assert scores_anew()


def test_hyrea_score_forecasts_what_training_then_logs(settings, tmp_path, scored, capsys):
    assert hyrea_score(settings, "--examples", "8") == 0
    lines = capsys.readouterr().out.splitlines()
    assert not (tmp_path / "out").exists() or not any((tmp_path / "out").iterdir())
    logs = [entry for entry in sft.logs(sft.run(settings)) if "stage" in entry]
    assert scored == [8]

    table = [line.split() for line in lines[-4:]]
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    whole = sum(len(tokenizer.encode(row["output"])) for row in sft.ROWS) / 8
    for (stage, _, _, tokens, saving, switches, _), log in zip(table, logs, strict=True):
        assert int(stage) == log["stage"]
        expected = whole * (1 - log["replaced_share"]) + 3 * float(switches)
        assert float(tokens) == pytest.approx(expected, abs=0.07)
        assert float(saving[:-1]) == pytest.approx(100 * (1 - expected / whole), abs=0.2)

    third = [index for index, line in enumerate(lines) if line.endswith(r"So \boxed{6}.")][-1]
    assert lines[third].split()[:2] == ["-", "-"]
    steps = sorted((float(line.split()[0]), line.split()[1]) for line in lines[third - 3 : third])
    assert [stage for _, stage in steps] == ["1", "2", "3"]


def test_a_model_that_does_not_fit_the_device_is_streamed(settings, monkeypatch, tmp_path):
    def scores(cache):
        monkeypatch.setenv("HYREA_CACHE", str(tmp_path / cache))
        assert hyrea_score(settings) == 0
        return np.load(next(tmp_path.glob(f"{cache}/**/*.npy")))

    whole = scores("whole")
    monkeypatch.setattr(starting_model, "MAX_MEMORY_SHARE", 0)
    assert np.array_equal(scores("streamed"), whole)


@pytest.mark.slow
def test_hyrea_score_starts_a_process_for_each_device(settings, tmp_path):
    sft.write_rows(tmp_path, sft.ROWS * 100)
    command = [sys.executable, "-c", "from hyrea_plugins.cli import main; exit(main())", "score", sft.RECIPE]
    output = tiny.run([*command, *sft.overrides(settings)], tmp_path, HYREA_CPU_RANKS="2")
    assert "global batch of 16" in output
    assert output.count("Means over 800 of the 800 solutions") == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "No such file"), ("a: [", "Cannot read the recipe"), ("stage: sft", "stage: hyrea"), ("- 1", "recipe")],
)
def test_hyrea_score_names_a_bad_recipe(tmp_path, capsys, text, cause):
    if text:
        (tmp_path / "recipe.yaml").write_text(text)
    assert cli.main(["score", str(tmp_path / "recipe.yaml")]) == 1
    assert cause in capsys.readouterr().err
