"""The decoding rule's look-up tables, against the rule in its plain form."""

from itertools import product

import pytest
import torch

from hyrea_plugins.method.decoding import DecodingRule
from hyrea_plugins.method.spec import Spec
from tests.support import reference

WORD, START_ID, LATENT_ID, END_ID = range(4)
VOCAB_SIZE = 4


def make_rule(latents_per_span):
    spec = Spec(START_ID, LATENT_ID, END_ID, latents_per_span)
    return spec, DecodingRule(spec, VOCAB_SIZE, torch.device("cpu"))


def depth_after(rule, rows):
    depth = torch.zeros(len(rows), dtype=torch.long)
    for token_ids in torch.tensor(rows).T:
        depth = rule.advance(depth, token_ids)
    return depth


def test_the_example_in_the_docstring():
    spec, rule = make_rule(latents_per_span=2)
    row = [WORD, *spec.span]
    depths = [depth_after(rule, [row[:length]]).item() for length in range(1, len(row) + 1)]
    assert depths == [0, 1, 2, 3, 0]


@pytest.mark.parametrize("latents_per_span", [1, 2, 3])
def test_every_row_of_five_tokens_is_continued_by_the_plain_rule(latents_per_span):
    spec, rule = make_rule(latents_per_span)
    rows = [list(row) for row in product(range(VOCAB_SIZE), repeat=5)]
    depth = depth_after(rule, rows)
    probabilities = rule.constrain_(torch.zeros(len(rows), VOCAB_SIZE), depth).softmax(-1)
    sampled = torch.full([len(rows)], WORD)
    rule.overrule_(sampled, depth)

    for row, row_probabilities, token in zip(rows, probabilities.tolist(), sampled.tolist(), strict=True):
        forced = reference.forced_token(spec.to_key(), row)
        if forced is None:
            assert row_probabilities == [0.5, 0.5, 0, 0]
            assert token == WORD
        else:
            assert row_probabilities[forced] == 1
            assert token == forced
