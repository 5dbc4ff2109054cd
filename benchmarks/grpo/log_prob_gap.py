"""Measures what the bound on the log-probability gap must tell apart: rounding, and an actor that does not replay.

vLLM samples responses. transformers recomputes their log-probabilities in the same precision, with replay and without.
"""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from easyr1_ext.audit import LogProbGaps, log_prob_gaps
from easyr1_ext.easyr1.rollout import RecordingEngine
from hyrea_plugins.method.replay import RecordedLatents, replay
from hyrea_plugins.method.spec import require_spec
from hyrea_plugins.utils.devices import default_device
from hyrea_plugins.utils.padding import pad_rows

if TYPE_CHECKING:
    from transformers import PreTrainedModel

MAX_PROMPT_LENGTH = 384


class Rollout(NamedTuple):
    prompt: list[int]
    response: list[int]
    latents: RecordedLatents
    log_probs: list[float]  # vLLM's, for each token of the response


def read_questions(path: Path, count: int) -> list[str]:
    rows = [json.loads(line) for line in path.read_text().splitlines()[:count]]
    return [row.get("question") or row["problem"] for row in rows]


def start_engine(model: str, dtype: str, max_tokens: int) -> RecordingEngine:
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_LOGGING_LEVEL="ERROR")
    from vllm import LLM

    llm = LLM(
        model,
        dtype=dtype,
        max_model_len=MAX_PROMPT_LENGTH + max_tokens,
        logprobs_mode="processed_logprobs",
        gpu_memory_utilization=0.4,
    )
    return RecordingEngine(llm)


def sample_rollouts(engine: RecordingEngine, questions: Sequence[str], max_tokens: int) -> list[Rollout]:
    """Samples one response to each question, as EasyR1's rollout does."""
    from vllm import SamplingParams

    chats = [[{"role": "user", "content": question}] for question in questions]
    encoded = engine.get_tokenizer().apply_chat_template(chats, add_generation_prompt=True, return_dict=True)
    requests = [{"prompt_token_ids": prompt} for prompt in encoded["input_ids"]]
    params = SamplingParams(max_tokens=max_tokens, seed=0)
    outputs = engine.generate(requests, params, lora_request=None, use_tqdm=False)
    extras = engine.pop_extras()
    return [
        Rollout(output.prompt_token_ids, list(output.outputs[0].token_ids), latents, log_probs)
        for output, latents, log_probs in zip(outputs, extras.latents, extras.log_probs, strict=True)
    ]


@torch.no_grad()
def actor_log_probs(model: PreTrainedModel, rollout: Rollout, with_replay: bool) -> torch.Tensor:
    """Returns the log-probability of each token of the response under one stock forward, [response length]."""
    input_ids = torch.tensor([rollout.prompt + rollout.response], device=model.device)
    with replay(model, input_ids, [rollout.latents]) if with_replay else nullcontext():
        logits = model(input_ids, logits_to_keep=len(rollout.response) + 1).logits[0, :-1]
    response_ids = input_ids[0, len(rollout.prompt) :]
    return logits.float().log_softmax(-1).gather(1, response_ids[:, None])[:, 0].cpu()


def measure_gaps(model: PreTrainedModel, rollouts: Sequence[Rollout], with_replay: bool) -> LogProbGaps:
    responses, response_mask = pad_rows([rollout.response for rollout in rollouts])
    sampled = pad_sequence([torch.tensor(rollout.log_probs) for rollout in rollouts], batch_first=True)
    recomputed = pad_sequence([actor_log_probs(model, rollout, with_replay) for rollout in rollouts], batch_first=True)
    return log_prob_gaps(sampled, recomputed, responses, response_mask, require_spec(model.config))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a cold start's output")
    parser.add_argument("problems", type=Path, help="JSONL with a `question` or `problem` column")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--rows", type=int, default=32)
    parser.add_argument("--max-tokens", type=int, default=128)
    args = parser.parse_args()

    engine = start_engine(args.model, args.dtype, args.max_tokens)
    rollouts = sample_rollouts(engine, read_questions(args.problems, args.rows), args.max_tokens)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=args.dtype)
    model.to(default_device())
    for label, with_replay in (("With replay", True), ("Without", False)):
        gaps = measure_gaps(model, rollouts, with_replay)
        print(
            f"{label:12} mean {gaps.sampled.mean():.2g}, after spans {gaps.after_spans.mean():.2g}, "
            f"largest {gaps.sampled.max():.2g}"
        )


if __name__ == "__main__":
    main()
