import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hyrea_plugins as hyrea
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import MARKERS
from tests.support import tiny


def vocabulary_weights(model):
    return [model.model.embed_tokens.weight, model.lm_head.weight]


@pytest.mark.parametrize("spare_rows", [0, 8])
@pytest.mark.parametrize("tied", [False, True])
def test_new_markers_are_near_the_mean_and_distinct(spare_rows, tied):
    model, tokenizer = tiny.plain_model(spare_rows=spare_rows, tie_word_embeddings=tied)
    old_vocab_size = len(tokenizer)
    old_weights = [weight[:old_vocab_size].clone() for weight in vocabulary_weights(model)]
    spec = hyrea.add_markers(model, tokenizer)
    assert tokenizer.encode("".join(MARKERS)) == spec.span
    for weight, old_weight in zip(vocabulary_weights(model), old_weights, strict=True):
        assert torch.equal(weight[:old_vocab_size], old_weight)
        markers = weight[list(spec.marker_ids)]
        mean = old_weight.mean(0)
        usual_distance = (old_weight - mean).norm(dim=1).mean()
        assert (markers - mean).norm(dim=1).max() < 0.2 * usual_distance
        assert torch.pdist(markers).min() > 0.01


@pytest.mark.parametrize("key_was_lost", [False, True])
def test_trained_markers_are_kept(checkpoint, key_was_lost):
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    if key_was_lost:
        del model.config.hyrea
    old_lm_head = model.lm_head.weight.clone()
    spec = hyrea.add_markers(model, AutoTokenizer.from_pretrained(checkpoint), latents_per_span=3)
    assert spec.latents_per_span == 3
    assert torch.equal(model.lm_head.weight, old_lm_head)


def test_untrained_spare_embeddings_are_initialized_although_the_tokenizer_has_the_markers():
    model, tokenizer = tiny.plain_model(spare_rows=8)
    model.model.embed_tokens.weight.data[len(tokenizer) :] = 0
    tokenizer.add_tokens(list(MARKERS), special_tokens=True)
    spec = hyrea.add_markers(model, tokenizer)
    assert model.model.embed_tokens.weight[spec.start_id].any()


def test_another_models_tokenizer_is_refused(checkpoint):
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    _, other_tokenizer = tiny.plain_model()
    with pytest.raises(HyReaError, match="tokenizer that was saved"):
        hyrea.add_markers(model, other_tokenizer)
