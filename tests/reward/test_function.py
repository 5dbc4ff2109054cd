import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import MARKERS, find_spec
from hyrea_plugins.reward.answers import box_final_answer
from hyrea_plugins.reward.function import RewardFunction, RewardOptions
from hyrea_plugins.utils.recipe_options import parse_options
from tests.support import tiny


@pytest.mark.parametrize(
    ("solution", "expected"),
    [
        ("He has 2*3 = <<2*3=6>>6.\n#### 6", "He has 2*3 = 6.\nThe answer is \\boxed{6}."),
        ("Add.\r\n#### 1,200\r\n", "Add.\nThe answer is \\boxed{1,200}."),
        ("Add.\n#### 7\nThe answer is: 7", "Add.\nThe answer is \\boxed{7}."),
        ("Add. The answer is: $\\sqrt{5}$.", "Add.\nThe answer is \\boxed{\\sqrt{5}}."),
        ("Add them. #### 7", "Add them.\nThe answer is \\boxed{7}."),
        ("So $\\boxed{3}$.\n", None),
        ("A proof, as a << b.\n#### Remark", None),
    ],
)
def test_final_answers_take_one_format(solution, expected):
    assert box_final_answer(solution) == (expected or solution)


@pytest.fixture(scope="module")
def score():
    model, tokenizer = tiny.hyrea_model()

    def score(text, limit=100, spell=False, **options):
        ids = tokenizer.encode(text.replace("@", "".join(MARKERS)), split_special_tokens=spell)
        return RewardFunction(tokenizer, find_spec(model.config), RewardOptions(**options), limit).compute(ids, "1")[
            "overall"
        ]

    return score


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (r"\boxed{1}<|im_end|>", {}, 0.9),
        (r"@a@@\boxed{1}<|im_end|>", {}, 0.95),
        (r"@a@a@a@a@a\boxed{1}<|im_end|>", {}, 1.0),
        (r"@a@a@a@a\boxed{2}<|im_end|>", {"brevity_weight": 1.0}, 0.1),
        (r"@a@\boxed{1}", {"spell": True}, 0.9),
        (r"\boxed{1}a", {"limit": 2}, 0.8),
        (r"\boxed{1}<|im_end|>", {"limit": 2}, 0.9),
        (r"\boxed{1}<start-latent>", {"latent_weight": 0.0}, 0.8),
        (r"\boxed{1}<|im_end|>", {"brevity_weight": 0.5}, 0.9 + 0.5 * 0.98),
        ("1<|im_end|>", {}, 0.0),
    ],
)
def test_the_reward(score, text, options, expected):
    assert score(text, **options) == pytest.approx(expected)


@pytest.mark.parametrize("weights", [{"accuracy_weight": 0.1}, {"format_weight": 1}, {"latent_weight": -1}])
def test_weights_that_let_a_wrong_answer_win_are_refused(weights):
    with pytest.raises(HyReaError, match=r"wrong answer|0 or more"):
        parse_options(RewardOptions, weights)


@given(st.tuples(*[st.floats(0, 5)] * 4))
def test_the_worst_right_answer_outscores_the_best_wrong_one(score, weights):
    options = dict(zip(["accuracy_weight", "format_weight", "latent_weight", "brevity_weight"], weights, strict=True))
    assume(weights[0] > weights[1])
    assert score(r"\boxed{1}a", limit=2, **options) > score(r"@a@a@a@a\boxed{2}<|im_end|>", **options)
