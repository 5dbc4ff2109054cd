"""Answers questions with vLLM, and grades the responses."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..reward.grader import is_correct
from ..vllm_plugin import engine_spec

MAX_TOKENS = 2048


@dataclass(frozen=True)
class Result:
    question: str
    response: str  # with its markers
    correct: bool
    tokens: int  # every generated position, markers included
    switches: int


def evaluate(model: str, questions: Sequence[str], golds: Sequence[str], max_tokens: int = MAX_TOKENS) -> list[Result]:
    """Greedy, with no penalties, and with the prompt that the model's chat template builds."""
    from vllm import LLM, SamplingParams

    llm = LLM(model, generation_config="vllm")
    spec = engine_spec(llm.llm_engine.vllm_config)
    chats = [[{"role": "user", "content": question}] for question in questions]
    settings = SamplingParams(
        temperature=0, max_tokens=max_tokens, skip_special_tokens=False, spaces_between_special_tokens=False
    )
    responses = [request.outputs[0] for request in llm.chat(chats, settings)]
    return [
        Result(
            question=question,
            response=response.text,
            correct=is_correct(response.text, gold),
            tokens=len(response.token_ids),
            switches=spec.count_switches(response.token_ids) if spec else 0,
        )
        for question, gold, response in zip(questions, golds, responses, strict=True)
    ]
