import json
from pathlib import Path

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import hyrea_plugins as hyrea
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import MARKERS, Spec, find_spec
from tests.support import tiny


@pytest.mark.parametrize("spare_rows", [0, 8])
@pytest.mark.parametrize("tied", [False, True])
def test_new_rows_are_near_the_mean_and_distinct(spare_rows, tied):
    model, tokenizer = tiny.plain_model(spare_rows=spare_rows, tie_word_embeddings=tied)
    words = len(tokenizer)
    before = [layer.weight[:words].clone() for layer in (model.model.embed_tokens, model.lm_head)]
    spec = hyrea.add_markers(model, tokenizer)
    assert tokenizer.encode("".join(MARKERS)) == spec.span
    for layer, old in zip((model.model.embed_tokens, model.lm_head), before, strict=True):
        rows = layer.weight[list(spec.marker_ids)]
        assert torch.equal(layer.weight[:words], old)
        assert (rows - old.mean(0)).norm(dim=1).max() < 0.2 * (old - old.mean(0)).norm(dim=1).mean()
        assert torch.pdist(rows).min() > 0.01


@pytest.mark.parametrize("key_was_lost", [False, True])
def test_trained_rows_are_kept(checkpoint, key_was_lost):
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    if key_was_lost:
        del model.config.hyrea
    before = model.lm_head.weight.clone()
    assert hyrea.add_markers(model, AutoTokenizer.from_pretrained(checkpoint), 3).latents_per_span == 3
    assert torch.equal(model.lm_head.weight, before)


def test_untrained_spare_rows_are_initialised_although_the_tokenizer_has_the_markers():
    model, tokenizer = tiny.plain_model(spare_rows=8)
    model.model.embed_tokens.weight.data[len(tokenizer) :] = 0
    tokenizer.add_tokens(list(MARKERS), special_tokens=True)
    assert model.model.embed_tokens.weight[hyrea.add_markers(model, tokenizer).start_id].any()


def test_another_models_tokenizer_is_refused(checkpoint):
    with pytest.raises(HyReaError, match="tokenizer that was saved"):
        hyrea.add_markers(AutoModelForCausalLM.from_pretrained(checkpoint), tiny.plain_model()[1])


def test_format_1_opens():
    key = {"format_version": 1, "start_id": 7, "latent_id": 8, "end_id": 9, "latents_per_span": 2}
    assert find_spec({"hyrea": key}) == Spec(7, 8, 9, 2)
    assert Spec(7, 8, 9, 2).to_key() == key


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ({"format_version": 2}, "newer"),
        ({"format_version": 1, "start_id": 1}, "latent_id"),
        (True, "format_version"),
        ({**Spec(1, 2, 3).to_key(), "end_id": 2}, "different"),
        ({**Spec(1, 2, 3).to_key(), "latents_per_span": 0}, "at least 1"),
    ],
)
def test_a_bad_key_is_refused(key, cause):
    with pytest.raises(HyReaError, match=cause):
        find_spec({"hyrea": key})


def test_a_checkpoint_is_saved_in_words_that_transformers_4_reads(tmp_path):
    model, tokenizer = tiny.hyrea_model(rope_scaling={"rope_type": "linear", "factor": 2.0})
    tokenizer.add_special_tokens({"additional_special_tokens": ["<tool>"]})
    tiny.save(tmp_path, model, tokenizer)
    config = json.loads((tmp_path / "config.json").read_text())
    assert (config["rope_theta"], config["rope_scaling"]["factor"]) == (500, 2)
    assert not isinstance(
        json.loads((tmp_path / "tokenizer_config.json").read_text()).get("extra_special_tokens"), list
    )
    assert "<tool>" in AutoTokenizer.from_pretrained(tmp_path).all_special_tokens
    ids = torch.tensor([tiny.text_ids(20, 0)])
    assert torch.equal(AutoModelForCausalLM.from_pretrained(tmp_path)(ids).logits, model(ids).logits)
    assert find_spec(AutoConfig.from_pretrained(tmp_path)) == find_spec(model.config)


def test_an_ordinary_config_is_saved_as_stock(plain_checkpoint):
    config = AutoConfig.from_pretrained(plain_checkpoint)
    assert config.to_json_string() == type(config).to_json_string.__wrapped__(config)
    assert "hyrea" not in Path(plain_checkpoint, "config.json").read_text()


def test_spans_with_no_text_between_them_are_one_switch():
    spec = Spec(7, 8, 9)
    assert spec.count_switches([*spec.span, *spec.span, 1, *spec.span, 1, 7]) == 3
