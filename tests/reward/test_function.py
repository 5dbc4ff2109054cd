import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from hyrea_plugins.errors import HyReaError
from hyrea_plugins.method.spec import MARKERS, find_spec
from hyrea_plugins.reward.function import PART_NAMES, RewardFunction, RewardOptions, Sample
from hyrea_plugins.utils.recipe_options import parse_options
from tests.support import tiny


@pytest.fixture(scope="module")
def prepare():
    model, tokenizer = tiny.hyrea_model()
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    tokenizer.add_tokens(["<stop>"])
    stop_ids = tokenizer.convert_tokens_to_ids(["<|im_end|>", "<stop>"])

    def prepare_call(text, prompt="", max_tokens=100, spell_out_markers=False, columns=None, **options):
        """The reward function and its sample. In `text`, @ stands for a span. The gold answer is 1."""
        span = tokenizer.encode("".join(MARKERS), split_special_tokens=spell_out_markers)
        first, *others = [tokenizer.encode(piece) for piece in text.split("@")]
        response = first + [token for piece in others for token in span + piece]
        function = RewardFunction(tokenizer, find_spec(model.config), RewardOptions(**options), max_tokens, stop_ids)
        return function, Sample(response, "1", tokenizer.encode(prompt), "Why?", columns or {})

    return prepare_call


@pytest.fixture(scope="module")
def reward(prepare):
    def compute_reward(text, **options):
        function, sample = prepare(text, **options)
        parts = function.compute(sample)
        assert set(parts) == set(PART_NAMES)
        return parts["overall"]

    return compute_reward


@pytest.fixture(scope="module")
def add_to(prepare):
    def add_to_score(score, entries, **options):
        """The parts for a response with all the switches that earn something."""
        function, sample = prepare("@a@a@a@a<|im_end|>", **options)
        return function.add_to_recipe_score(score, entries, sample.response_ids, sample.prompt_ids)

    return add_to_score


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (r"\boxed{1}<|im_end|>", {}, 0.9),
        (r"@a@@\boxed{1}<|im_end|>", {}, 0.95),
        (r"@a@a@a@a@a\boxed{1}<|im_end|>", {}, 1.0),
        (r"@a@a@a@a\boxed{2}<|im_end|>", {"brevity_weight": 1.0}, 0.1),
        (r"@a@\boxed{1}<|im_end|>", {"spell_out_markers": True}, 0.9),
        (r"\boxed{1}a", {"max_tokens": 2}, 0.8),
        (r"\boxed{1}<|im_end|>", {"max_tokens": 2}, 0.9),
        (r"\boxed{1}<start-latent><|im_end|>", {"latent_weight": 0.0}, 0.8),
        (r"\boxed{1}<|im_end|>", {"brevity_weight": 0.5}, 0.9 + 0.5 * 0.98),
        ("1<|im_end|>", {}, 0.0),
        ("1<|im_end|>", {"require_box": False}, 0.1),
        ("<stop>", {"require_box": False}, 0.0),
        (r"\boxed{1}<stop>", {"max_tokens": 2}, 0.9),
        (r"\boxed{1}a", {}, 0.8),  # cut off by the model's context
        (r"<think>@a@</think>\boxed{1}<|im_end|>", {}, 0.95),
        (r"<think>@a@\boxed{1}<|im_end|>", {}, 0.0),
        (r"<think>@a@\boxed{1}</think>Done.<|im_end|>", {}, 0.0),
        (r"@a@\boxed{2}</think>\boxed{1}<|im_end|>", {"prompt": "<think>\n"}, 0.95),
        (r"@a@\boxed{1}<|im_end|>", {"prompt": "<think>\n"}, 0.0),
        (r"<plan>\boxed{1}<|im_end|>", {}, 0.9),
        (r"<plan>\boxed{1}<|im_end|>", {"thinking_tags": ("<plan>", "</plan>")}, 0.0),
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


GRADER = """
def score(response, gold, question, columns):
    assert (response, gold, question) == ("yes", "1", "Why?")
    return columns["score"]
"""


def test_the_latent_and_brevity_terms_are_in_proportion_to_a_graders_score(reward, tmp_path):
    (tmp_path / "grader.py").write_text(GRADER)
    options = {"grader": f"{tmp_path}/grader.py:score", "require_box": False, "brevity_weight": 0.2}
    rewards = [reward("<think>@a@</think>yes<stop>", columns={"score": score}, **options) for score in (0, 0.25, 1)]
    for_right_answer = 0.8 + 0.1 * 2 / 4 + 0.2 * (1 - 13 / 100)
    assert rewards == pytest.approx([0.1, 0.1 + 0.25 * for_right_answer, 0.1 + for_right_answer])


@pytest.mark.parametrize(
    ("score", "entries", "options", "is_right"),
    [
        (1.0, {}, {}, True),
        (-1.0, {}, {}, False),
        (0.1, {}, {}, False),  # for its format
        (0.99999994, {}, {}, True),  # a sum in float32
        (-9.0, {"score": 1.0, "pred": "1"}, {}, True),  # before verl's overlong penalty
        (0.9, {"accuracy": 1.0}, {}, True),
        (1.0, {"accuracy": 0.0, "format": 1.0}, {}, False),
        (2.0, {"acc": True, "score": 2.0}, {}, True),
        (1.0, {"solved": 0}, {"accuracy_key": "solved"}, False),
        (1.0, {}, {"full_score": 2}, False),
        (2.0, {}, {"full_score": 2}, True),
    ],
)
def test_only_a_right_answer_adds_to_a_recipes_score(add_to, score, entries, options, is_right):
    parts = add_to(score, entries, brevity_weight=0.5, **options)
    assert parts["overall"] == pytest.approx(score + is_right * (0.1 + 0.5 * (1 - 17 / 100)))
    assert parts["accuracy"] == is_right
    assert parts["recipe_overall"] == score


def test_a_recipes_entries_are_kept_for_the_log(add_to):
    parts = add_to(-1.0, {"accuracy": -1.0, "pred": "7"})
    assert (parts["recipe_accuracy"], parts["accuracy"], parts["pred"]) == (-1.0, 0.0, "7")


@pytest.mark.parametrize(
    ("score", "options", "cause"),
    [(2.0, {}, "hyrea.full_score"), (1.0, {"accuracy_key": "solved"}, "no number under"), (math.nan, {}, "nan")],
)
def test_a_recipes_score_that_cannot_be_read_stops_the_run(add_to, score, options, cause):
    with pytest.raises(HyReaError, match=cause):
        add_to(score, {}, **options)


def test_any_score_will_do_when_nothing_is_added(add_to):
    assert add_to(2.0, {}, latent_weight=0)["overall"] == 2.0
