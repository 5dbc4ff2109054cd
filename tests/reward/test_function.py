import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import MARKERS, find_spec
from hyrea_plugins.reward.function import RewardFunction, RewardOptions
from hyrea_plugins.utils.recipe_options import parse_options
from tests.support import tiny


@pytest.fixture(scope="module")
def reward():
    model, tokenizer = tiny.hyrea_model()
    spec = find_spec(model.config)

    def compute_reward(text, max_tokens=100, spell_out_markers=False, **options):
        """In `text`, @ stands for a span. The gold answer is 1."""
        response = tokenizer.encode(text.replace("@", "".join(MARKERS)), split_special_tokens=spell_out_markers)
        function = RewardFunction(tokenizer, spec, RewardOptions(**options), max_tokens)
        return function.compute(response, "1")["overall"]

    return compute_reward


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (r"\boxed{1}<|im_end|>", {}, 0.9),
        (r"@a@@\boxed{1}<|im_end|>", {}, 0.95),
        (r"@a@a@a@a@a\boxed{1}<|im_end|>", {}, 1.0),
        (r"@a@a@a@a\boxed{2}<|im_end|>", {"brevity_weight": 1.0}, 0.1),
        (r"@a@\boxed{1}", {"spell_out_markers": True}, 0.9),
        (r"\boxed{1}a", {"max_tokens": 2}, 0.8),
        (r"\boxed{1}<|im_end|>", {"max_tokens": 2}, 0.9),
        (r"\boxed{1}<start-latent>", {"latent_weight": 0.0}, 0.8),
        (r"\boxed{1}<|im_end|>", {"brevity_weight": 0.5}, 0.9 + 0.5 * 0.98),
        ("1<|im_end|>", {}, 0.0),
    ],
)
def test_the_reward(reward, text, options, expected):
    assert reward(text, **options) == pytest.approx(expected)


@pytest.mark.parametrize("weights", [{"accuracy_weight": 0.1}, {"format_weight": 1}, {"latent_weight": -1}])
def test_weights_that_let_a_wrong_answer_win_are_refused(weights):
    with pytest.raises(HyReaError, match=r"wrong answer|0 or more"):
        parse_options(RewardOptions, weights)


WEIGHT_NAMES = ["accuracy_weight", "format_weight", "latent_weight", "brevity_weight"]


@given(st.fixed_dictionaries({name: st.floats(0, 5) for name in WEIGHT_NAMES}))
def test_the_worst_right_answer_earns_more_than_the_best_wrong_one(reward, weights):
    assume(weights["accuracy_weight"] > weights["format_weight"])
    worst_right = reward(r"\boxed{1}a", max_tokens=2, **weights)
    best_wrong = reward(r"@a@a@a@a\boxed{2}<|im_end|>", **weights)
    assert worst_right > best_wrong
