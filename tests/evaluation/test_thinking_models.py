"""A thinking model's prompt, its default limit, and which part of its response is graded."""

import pytest
from tokenizers.processors import TemplateProcessing

from hyrea_plugins.evaluation.engine import Response
from hyrea_plugins.evaluation.engine_factory import default_max_tokens
from hyrea_plugins.evaluation.model import EvaluatedModel
from hyrea_plugins.evaluation.transformers_engine import TransformersEngine
from tests.support import tiny
from tests.support.evaluating import evaluate

TURNS = "{% for message in messages %}{{ message.role }}: {{ message.content }}\n{% endfor %}assistant: "
OPENS_THINKING = TURNS + "{{ '<think>\n' }}"
CAN_STOP_THINKING = TURNS + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
DROPS_OLD_THINKING = TURNS.replace("message.content", "message.content.split('</think>')[-1]")


def save_model(folder, template, context=40960):
    model, tokenizer = tiny.plain_model(max_position_embeddings=context)
    tokenizer.chat_template = template
    return tiny.save(folder, model, tokenizer)


@pytest.mark.parametrize(
    ("template", "context", "limit"),
    [
        (OPENS_THINKING, 131072, 32768),
        (OPENS_THINKING, 8192, 8192),
        (CAN_STOP_THINKING, 40960, 32768),
        (DROPS_OLD_THINKING, 40960, 32768),
        ("{% set enable_thinking = false %}" + CAN_STOP_THINKING, 40960, 2048),
        (TURNS, 40960, 2048),
        (TURNS.replace("\n", "<|end|>"), 40960, 2048),
    ],
)
def test_the_default_limit_follows_the_template_and_the_context(tmp_path, template, context, limit):
    assert default_max_tokens(EvaluatedModel(save_model(tmp_path, template, context))) == limit


def test_the_prompt_has_one_bos(tmp_path):
    model, tokenizer = tiny.hyrea_model()
    tokenizer.add_special_tokens({"bos_token": "<s>"})
    bos = tokenizer.bos_token_id
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(single="<s> $A", special_tokens=[("<s>", bos)])
    tokenizer.chat_template = "{{ bos_token }}" + OPENS_THINKING
    (prompt_ids,) = EvaluatedModel(tiny.save(tmp_path, model, tokenizer)).encode_prompts(["Why?"])
    assert prompt_ids == tokenizer.encode("user: Why?\nassistant: <think>\n")
    assert prompt_ids.count(bos) == 1


@pytest.mark.parametrize(
    ("template", "tags", "options"),
    [(OPENS_THINKING, ("", "</think>"), []), (TURNS, ("<plan>", "</plan>"), ["--thinking-tags", "<plan>", "</plan>"])],
)
def test_only_an_answer_after_closed_thinking_counts(tmp_path, monkeypatch, template, tags, options):
    opening, closing = tags
    texts = [  # the golds are 1, 2 and 1
        rf"{opening}Is it \boxed{{2}}?{closing} \boxed{{1}}",
        rf"{opening}It is \boxed{{2}}",
        rf"{opening}It is \boxed{{1}}.{closing} I cannot say.",
    ]

    def generate(engine, requests, settings):
        for index in range(len(requests)):
            yield index, Response(engine._model.tokenizer.encode(texts[index]), None)

    monkeypatch.setattr(TransformersEngine, "generate", generate)
    monkeypatch.setattr("hyrea_plugins.evaluation.runner._refuse_nan_output", lambda *_: None)
    (run,) = evaluate(tmp_path, save_model(tmp_path / "model", template), *options, questions=["a", "b", "c"])
    assert [run.results[row].correct for row in (1, 2, 3)] == [True, False, False]
