"""`vllm serve` on a thinking model, with a reasoning parser and a tool parser. All tests share one server."""

from typing import NamedTuple

import pytest

from hyrea_plugins.method.spec import Spec, find_spec
from tests.support import reference, templates, tiny
from tests.support.cases import chat, text
from tests.support.servers import serving, vllm_serve

MAX_TOKENS = 20
PARSERS = ["--reasoning-parser", "qwen3", "--enable-auto-tool-choice", "--tool-call-parser", "hermes"]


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


def test_structured_output_leaves_the_thinking_its_spans(client, example):
    response = ask(client, example, structured_outputs={"regex": ".+"}).choices[0].token_ids
    length = len(example.thinking)
    assert len(response) == MAX_TOKENS
    assert response[:length] == example.thinking
    assert not set(response[length:]) & set(example.spec.marker_ids)
