import pytest

from hyrea_plugins.cold_start.options import ColdStartOptions
from hyrea_plugins.errors import HyReaError
from hyrea_plugins.utils.recipe_options import parse_options


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"latent_per_span": 2}, "Did you mean latents_per_span"),
        ({"latents_per_span": 1.5}, "whole number"),
        ({"latents_per_span": 0}, "at least 1"),
        ({"merge_adjacent": "no"}, "true or false"),
        ({"switch_weight": -1}, "0 or more"),
        ({"max_replaced_share": 60}, "from 0 to 1"),
        ({"two_pass": "auto"}, "true, false or null"),
        ({"splitter": 3}, "text or null"),
        ({"max_replaced_steps": 10**9}, "at most 1000"),
        ({"share_stages": 0}, "at least 1"),
        ({"share_stages": 2.5}, "whole number"),
        ({"thinking_tags": "<plan>"}, "a list of texts"),
        ({"thinking_tags": ["<plan>", 3]}, "a list of texts"),
        ({"thinking_tags": ["<plan>"]}, "an opening and a different closing tag"),
        ({"thinking_tags": ["--", "--"]}, "an opening and a different closing tag"),
        (True, "pairs"),
    ],
)
def test_bad_options_are_named(section, cause):
    with pytest.raises(HyReaError, match=cause):
        parse_options(ColdStartOptions, section)
