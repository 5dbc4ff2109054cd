"""`vllm serve` on a thinking model, with a reasoning parser and a tool parser. All tests share one server."""

from typing import NamedTuple

import pytest

from hyrea_plugins.method.spec import MARKERS, START, Spec, find_spec
from tests.support import reference, templates, tiny
from tests.support.cases import chat, text
from tests.support.servers import openai, serving, vllm_serve

MAX_TOKENS = 20
PARSERS = ["--reasoning-parser", "qwen3", "--enable-auto-tool-choice", "--tool-call-parser", "hermes"]

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}]


class Example(NamedTuple):
    """A chat whose greedy response has spans both in its thinking and after it."""

    model: object
    tokenizer: object
    spec: Spec
    question: str
    prompt: list
    response: list
    thinking: list  # the response up to and with </think>


@pytest.fixture(scope="module")
def example():
    model, tokenizer = templates.hyrea_model("qwen3-thinking", latents_per_span=2, banned_bias=3.0, ascii_only=True)
    # Tools stay out of the prompt, so that the response is the same with them.
    tokenizer.chat_template = "{%- set tools = none %}" + tokenizer.chat_template
    spec = find_spec(model.config)
    think_id, end_think_id = tokenizer.convert_tokens_to_ids(["<think>", "</think>"])
    model.lm_head.weight.data[[think_id, end_think_id, tokenizer.eos_token_id], tiny.BIAS] = -15.0
    for seed in range(10):
        question = text(5, seed)
        prompt = tokenizer.encode(chat(tokenizer)(question))
        response = reference.greedy(model, prompt, MAX_TOKENS)
        for index, token in enumerate(response):
            is_between_spans = spec.end_id in response[:index] and spec.start_id in response[index:]
            if is_between_spans and token not in spec.marker_ids and (prompt + response).count(token) == 1:
                swap_tokens(model, token, end_think_id)
                response[index] = end_think_id
                return Example(model, tokenizer, spec, question, prompt, response, response[: index + 1])
    pytest.fail("No response has a token between two spans that can become </think>.")


def swap_tokens(model, first, second):
    for weight in (model.get_input_embeddings().weight.data, model.lm_head.weight.data):
        weight[[first, second]] = weight[[second, first]]


@pytest.fixture(scope="module")
def client(example, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    model = tiny.save(folder / "model", example.model, example.tokenizer)
    with serving(vllm_serve(model, "--served-model-name", "tiny", *PARSERS), folder) as client:
        yield client


def ask(client, example, max_tokens=MAX_TOKENS, stream=False, **options):
    return client.chat.completions.create(
        model="tiny",
        messages=[{"role": "user", "content": example.question}],
        temperature=0,
        max_tokens=max_tokens,
        stream=stream,
        extra_body={"return_token_ids": True, **options},
    )


def complete(client, prompt, max_tokens=MAX_TOKENS, **options):
    extra_body = {"return_token_ids": True, **options}
    settings = {"temperature": 0, "max_tokens": max_tokens, "extra_body": extra_body}
    return client.completions.create(model="tiny", prompt=prompt, **settings).choices[0]


def test_structured_output_leaves_the_thinking_its_spans(client, example):
    response = ask(client, example, structured_outputs={"regex": ".+"}).choices[0].token_ids
    length = len(example.thinking)
    assert len(response) == MAX_TOKENS
    assert response[:length] == example.thinking
    assert not set(response[length:]) & set(example.spec.marker_ids)


def thinking_and_answer(reply, stream):
    """The two texts of a chat reply. vLLM has renamed the first."""
    parts = [chunk.choices[0].delta for chunk in reply] if stream else [reply.choices[0].message]
    fields = [part.model_dump() for part in parts]
    thinking = "".join(field.get("reasoning") or field.get("reasoning_content") or "" for field in fields)
    answer = "".join(field["content"] or "" for field in fields)
    return thinking, answer


def without_markers(text):
    for marker in MARKERS:
        text = text.replace(marker, "")
    return text


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("tools", [{}, {"tools": TOOLS}], ids=["reasoning", "tools"])
def test_markers_are_hidden_unless_the_user_asks_for_them(client, example, tools, stream):
    shown = thinking_and_answer(ask(client, example, stream=stream, skip_special_tokens=False, **tools), stream)
    hidden = thinking_and_answer(ask(client, example, stream=stream, **tools), stream)
    assert "".join(shown).count(START) == example.response.count(example.spec.start_id)
    assert hidden == tuple(map(without_markers, shown))


def test_the_responses_api_hides_markers(client, example):
    reply = client.responses.create(model="tiny", input=example.question, temperature=0, max_output_tokens=MAX_TOKENS)
    texts = [part.text for item in reply.output for part in item.content]
    assert "".join(texts) == "".join(thinking_and_answer(ask(client, example), stream=False))


def test_a_response_is_continued_from_its_token_ids(client, example):
    """The recipe of docs/decoding.md, from inside a span and from after it."""

    def continued(prompt, length):
        return complete(client, prompt, MAX_TOKENS - length).token_ids

    for length in (example.response.index(example.spec.latent_id) + 1, len(example.thinking)):
        reply = ask(client, example, max_tokens=length)
        so_far = reply.prompt_token_ids + reply.choices[0].token_ids
        assert continued(so_far, length) == example.response[length:]
    words_only = [token for token in so_far if token not in example.spec.marker_ids]
    assert continued(words_only, length) != example.response[length:]  # the control


def test_bad_words_ban_spans_on_both_endpoints(client, example):
    expected = reference.greedy(example.model, example.prompt, MAX_TOKENS, banned=[example.spec.start_id])
    assert complete(client, example.prompt, bad_words=[START]).token_ids == expected
    assert ask(client, example, bad_words=[START]).choices[0].token_ids == expected
    with pytest.raises(openai.BadRequestError, match="bad_words"):
        complete(client, example.prompt, bad_words=[7])


def test_beam_search_is_refused_on_both_endpoints(client, example):
    with pytest.raises(openai.BadRequestError, match="beam search"):
        complete(client, example.prompt, use_beam_search=True, n=2)
    with pytest.raises(openai.BadRequestError, match="beam search"):
        ask(client, example, use_beam_search=True, n=2)


def test_an_echoed_response_keeps_its_log_probs(client, example):
    prompt = example.prompt + example.response
    echoed = complete(client, prompt, max_tokens=1, echo=True, logprobs=1, return_token_ids=False).logprobs
    expected = reference.log_probs(example.model, example.prompt, example.response)
    assert echoed.token_logprobs[len(example.prompt) : -1] == pytest.approx(expected.tolist(), abs=1e-3)
