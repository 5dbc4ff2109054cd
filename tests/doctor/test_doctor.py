"""`hyrea doctor`, on a sound installation and on broken ones."""

import sys
from importlib.util import find_spec

import pytest

from hyrea_plugins import hook
from hyrea_plugins.doctor import agreement, installation
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.patches import transformers as transformers_table
from hyrea_plugins.patches.row import Override, Patch, PrivateUse
from hyrea_plugins.transformers_plugin import generation
from hyrea_plugins.utils.frameworks import SUPPORTED
from tests.support import tiny
from tests.support.evaluating import hyrea, needs_vllm

EXPLANATION = {"reason": "A test.", "until": "The test ends."}


@pytest.fixture
def set_transformers_rows(monkeypatch):
    """A function that replaces transformers' rows of the patch table. The hook forgets them after the test."""
    monkeypatch.setattr(hook, "_patches_by_module", dict(hook._patches_by_module))
    return lambda rows: monkeypatch.setattr(transformers_table, "ROWS", rows)


def test_a_sound_machine_and_checkpoint_pass(checkpoint, tmp_path):
    output = tiny.run([sys.executable, "-m", "hyrea_plugins", "doctor", checkpoint], tmp_path)
    assert "symbols in place" in output
    engine_count = 2 if find_spec("vllm") else 1
    assert output.count("from the reference loop") == engine_count


def test_each_kind_of_row_is_counted(set_transformers_rows, monkeypatch):
    monkeypatch.delenv("HYREA_DEVICE", raising=False)  # the CPU mode adds rows of its own
    patch = next(row for row in transformers_table.ROWS if isinstance(row, Patch))
    set_transformers_rows(
        [
            patch,
            Override("json:JSONEncoder.default", **EXPLANATION),
            Override("json:JSONEncoder.encode", **EXPLANATION),
            PrivateUse("json:_default_encoder", **EXPLANATION),
        ]
    )
    outcome = installation.checks()["transformers"]()
    assert outcome.endswith("all 4 symbols in place: 1 wrapped, 2 overridden, 1 private")


@needs_vllm
def test_each_failed_check_is_named_with_its_remedy(set_transformers_rows, monkeypatch, capsys):
    monkeypatch.setattr(installation, "find_spec", lambda package: package in ("transformers", "vllm"))
    monkeypatch.setitem(SUPPORTED, "vllm", ("0.1",))
    set_transformers_rows([Patch("colorsys:gone", wrapper="os:getcwd", **EXPLANATION)])

    assert hyrea("doctor") == 1
    printed = capsys.readouterr()
    assert "FAILED: HyRea needs colorsys:gone, which is not there" in printed.out
    assert "FAILED: HyRea supports vllm 0.1" in printed.out
    assert "not installed, and needed for the cold start" in printed.out
    assert "transformers, vllm" in printed.err


def test_an_engine_with_no_feedback_fails(checkpoint, monkeypatch):
    monkeypatch.setattr(generation, "_feed_latents", lambda *args: None)
    check = agreement.checks(checkpoint)["decoding in transformers"]
    with pytest.raises(HyReaError, match="Do not use it"):
        check()
