import pytest

from hyrea_plugins.demo.model import make_tokenizer
from hyrea_plugins.method.spec import MARKERS
from hyrea_plugins.reward.final_text import final_text

SPAN = "".join(MARKERS)


@pytest.fixture(scope="module", params=[False, True], ids=["ordinary tags", "special tags"])
def tokenizer(request):
    tokenizer = make_tokenizer([])
    tokenizer.add_tokens(list(MARKERS), special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>", "<plan>", "</plan>"], special_tokens=request.param)
    return tokenizer


@pytest.mark.parametrize(
    ("prompt", "response", "expected"),
    [
        ("Q", f" a , b{SPAN}.<|im_end|>", " a , b."),
        ("Q", f"<think>1</think>\n\n2{SPAN}<|im_end|>", "2"),
        ("Q", f"<think>{SPAN}</think>2", "2"),
        ("Q", "<think>\n\n</think>\n\n2", "2"),
        ("Q", "<think>1</think><|im_end|>", ""),
        ("Q", "<think>1<|im_end|>", None),
        ("Q", "<think>1</think>2<think>3", None),
        ("Q", "1</think>2</think>3", "3"),
        ("Q", "<plan>1</plan>2", "2"),
        ("Q", "<plan>1", None),
        ("Q<think>\n", "1</think>2", "2"),
        ("Q<think>\n", "</think>2", "2"),
        ("Q<think>\n", "1<|im_end|>", None),
        ("Q<think>\n\n</think>\n\n", "1<|im_end|>", "1"),
        ("Use <think> tags.", "1", "1"),
    ],
)
def test_only_what_follows_the_thinking_is_graded(tokenizer, prompt, response, expected):
    tags = ("<plan>", "</plan>")
    assert final_text(tokenizer, tokenizer.encode(response), tokenizer.encode(prompt), tags) == expected
