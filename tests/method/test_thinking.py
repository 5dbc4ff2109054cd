import pytest

from hyrea_plugins.method.thinking import find_thinking


@pytest.mark.parametrize(
    ("prompt", "response", "expected"),
    [
        ("Why?", "Because.", None),
        ("Why?", "<think>One.</think>Two.", ("One.", True)),
        ("Why?", "One.</think>Two.", ("One.", True)),
        ("Why?", "<think>One.", ("One.", False)),
        ("Why?<think>\n", "One.", ("One.", False)),
        ("Why?<think>\n", "Say <thinking>.</think>Two.", ("Say <thinking>.", True)),
        ("Why?<think>\n", "\n</think>Two.", None),
        ("Why?<think>\n\n</think>\n\n", "Two.", None),
        ("Use <think> tags. Why?", "Because.", None),
        ("Why?", "<think> </think><think>One.", ("One.", False)),
        ("Why?", "[THINK]Say </think>.[/THINK]", ("Say </think>.", True)),
        ("Why?", "<|channel|>analysis<|message|>One.<|end|>Two.", ("One.", True)),
        ("Why?", "Because.<|end|>", None),
    ],
)
def test_the_thinking_and_whether_it_is_closed(prompt, response, expected):
    thinking = find_thinking(response, prompt=prompt)
    assert (thinking and (response[thinking.start : thinking.end], thinking.is_closed)) == expected


def test_a_users_tags_add_to_the_known_ones():
    user_tags = ("<plan>", "</plan>")
    assert find_thinking("One.", user_tags, prompt="Why? <plan>").tags == user_tags
    assert find_thinking("<think>One.</think>", user_tags).is_closed
