import importlib.util
import sys

import pytest

from hyrea_plugins import hook
from hyrea_plugins.doctor import agreement
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.patches.row import Patch
from hyrea_plugins.transformers_plugin import generation
from hyrea_plugins.utils import frameworks as versions
from hyrea_plugins.utils.recipes import RECIPES
from tests.support import tiny
from tests.support.evaluating import hyrea


def test_a_sound_machine_and_checkpoint_pass(checkpoint, tmp_path):
    output = tiny.run([sys.executable, "-m", "hyrea_plugins", "doctor", checkpoint], tmp_path)
    assert "hooks live" in output
    assert output.count("from the reference loop") == 1 + bool(importlib.util.find_spec("vllm"))


def test_each_problem_is_named_with_its_remedy(monkeypatch, capsys):
    pytest.importorskip("vllm")
    monkeypatch.setattr("hyrea_plugins.doctor.installation.find_spec", {"transformers", "vllm"}.__contains__)
    monkeypatch.setitem(versions.SUPPORTED, "vllm", ("0.1",))
    monkeypatch.setattr(hook, "PATCHES", [Patch("transformers", "colorsys:gone", "os:getcwd", "A test.")])
    monkeypatch.setattr(hook, "_watched", dict(hook._watched))
    assert hyrea("doctor") == 1
    printed = capsys.readouterr()
    assert "colorsys:gone, which is not there" in printed.out
    assert "HyRea supports vllm 0.1" in printed.out
    assert "not installed, and needed for the cold start" in printed.out
    assert "transformers, vllm" in printed.err


def test_an_engine_with_no_feedback_fails(checkpoint, monkeypatch):
    monkeypatch.setattr(generation, "_feed_latents", lambda *args: None)
    with pytest.raises(HyReaError, match="Do not use it"):
        agreement.checks(checkpoint)["decoding in transformers"]()


def test_init_writes_the_recipes_and_keeps_edits(tmp_path, capsys):
    assert hyrea("init", tmp_path / "new") == hyrea("init", tmp_path / "new") == 0
    written = tmp_path / "new" / "examples"
    assert {path.name for path in written.iterdir()} == {path.name for path in RECIPES.glob("[a-z]*")}
    (written / "hyrea_sft.yaml").write_text("mine")
    assert hyrea("init", tmp_path / "new") == 1
    assert "hyrea_sft.yaml" in capsys.readouterr().err
    assert (written / "hyrea_sft.yaml").read_text() == "mine"
