"""LLaMA-Factory's patch table is complete, and a symbol that has moved stops a cold start alone."""

import pytest

pytest.importorskip("llamafactory")

import transformers

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.patches.llamafactory import ROWS
from hyrea_plugins.patches.row import Override
from llamafactory_ext.processor import StepProcessor
from llamafactory_ext.template import TokenizerTemplate
from llamafactory_ext.trainer import ColdStartTrainer
from tests.support import sft


@pytest.mark.parametrize("subclass", [ColdStartTrainer, StepProcessor, TokenizerTemplate])
def test_every_method_that_we_override_is_in_the_table(subclass):
    base = subclass.__base__
    overridden = {name for name in vars(subclass) if not name.startswith(("__", "_abc_")) and hasattr(base, name)}
    listed = {row.symbol for row in ROWS if isinstance(row, Override)}
    assert overridden
    assert {f"{base.__name__}.{name}" for name in overridden} <= listed


def test_a_renamed_trainer_method_stops_only_a_cold_start(settings, tmp_path, monkeypatch):
    monkeypatch.delattr(transformers.Trainer, "_save_rng_state")
    with pytest.raises(HyReaError, match=r"HyRea needs \S+CustomSeq2SeqTrainer._save_rng_state"):
        sft.run(settings)

    stock = sft.recipe(settings, stage="sft", save_only_model=True)
    del stock["hyrea"]
    sft.tuner.run_exp(stock)
    assert (tmp_path / "out" / "model.safetensors").exists()
