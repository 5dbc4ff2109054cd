"""Checks that each engine decodes a checkpoint as the reference loop does, on this machine's device."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

import torch

from ..errors import HyReaError
from ..evaluation.engine import Request, Response, TopLogits
from ..evaluation.engine_factory import choose_engine, default_dtype, start_engine
from ..evaluation.model import EvaluatedModel
from ..evaluation.settings import Resources, Settings
from ..evaluation.transformers_engine import TransformersEngine
from ..method import reference
from ..method.spec import Spec, require_spec

if TYPE_CHECKING:
    from collections.abc import Callable

    from transformers import PreTrainedModel

    from .installation import Check

QUESTIONS = [f"What is {number} times {number + 5}, less {3 * number}?" for number in range(4, 12)]
TOKENS_AFTER_SPAN = 4
MAX_DISTANCE = {"float32": 0.002, "bfloat16": 0.06}  # the mean total variation distance from the reference loop


class _Sample(NamedTuple):
    prompt_ids: list[int]
    response: Response


def checks(checkpoint: str) -> dict[str, Check]:
    """A check for each engine that can run here, by the name that is printed for it."""
    model = EvaluatedModel(checkpoint)
    require_spec(model.config)
    engine_names = dict.fromkeys(["transformers", choose_engine(None, "hybrid")])
    return {
        f"decoding in {name}": partial(_check_engine, model, Settings(name, default_dtype())) for name in engine_names
    }


def _check_engine(model: EvaluatedModel, settings: Settings) -> str:
    """The engine must be near the reference loop, and not clearly nearer to a loop with no feedback."""
    samples = _decode_after_start_marker(model, settings)
    with closing(TransformersEngine(model, settings.dtype, batch_size=1)) as loaded:
        distance = _mean_distance(loaded.hf_model, samples, feed=torch.clone)
        no_feedback_distance = _mean_distance(loaded.hf_model, samples, feed=None)
    finding = (
        f"{distance:.2g} from the reference loop in {settings.dtype}, "
        f"and {no_feedback_distance:.2g} from one with no feedback"
    )
    is_near_reference = distance <= MAX_DISTANCE[settings.dtype]  # false for NaN too
    if not is_near_reference or no_feedback_distance < distance / 2:
        raise HyReaError(f"Its probabilities are {finding}. Do not use it for this checkpoint on this machine.")
    return finding


def _decode_after_start_marker(model: EvaluatedModel, settings: Settings) -> list[_Sample]:
    """Each prompt ends by opening a span, so that the check does not depend on whether the model would open one."""
    spec = require_spec(model.config)
    rest_of_span = spec.span[1:]
    max_tokens = len(rest_of_span) + TOKENS_AFTER_SPAN
    prompts = [[*prompt_ids, spec.start_id] for prompt_ids in model.encode_prompts(QUESTIONS)]
    requests = [Request(prompt_ids, max_tokens, seed=0, is_traced=True) for prompt_ids in prompts]
    max_length = max(map(len, prompts)) + max_tokens
    with closing(start_engine(model, settings, Resources(), max_length)) as engine:
        samples = [_Sample(prompts[index], response) for index, response in engine.generate(requests, settings)]
    if any(sample.response.token_ids[: len(rest_of_span)] != rest_of_span for sample in samples):
        raise HyReaError("It does not force the rest of a span. Install a supported version, and check again.")
    return samples


@torch.no_grad()
def _mean_distance(
    model: PreTrainedModel, samples: list[_Sample], feed: Callable[[torch.Tensor], torch.Tensor] | None
) -> float:
    """The mean distance between the engine's and the reference loop's distributions, wherever the model chose."""
    spec = require_spec(model.config)
    lm_head = model.get_output_embeddings()
    distances = []
    for prompt_ids, response in samples:
        hidden_states = reference.hidden_states(model, prompt_ids + response.token_ids, feed)
        response_logits = lm_head(hidden_states[len(prompt_ids) - 1 : -1]).float().cpu()  # [response, vocabulary]
        positions = zip(response.token_ids, response.top_logits or [], response_logits, strict=True)
        for token_id, engine_logits, reference_logits in positions:
            if spec.is_sampled(token_id):
                distances.append(_total_variation(engine_logits, reference_logits, spec))
    return fmean(distances)


def _total_variation(engine_logits: TopLogits, reference_logits: torch.Tensor, spec: Spec) -> float:
    """The distance at one position, over the engine's likeliest tokens with the forced markers left out."""
    token_ids = [token_id for token_id in engine_logits if spec.is_sampled(token_id)]
    engine_probabilities = torch.tensor([engine_logits[token_id] for token_id in token_ids]).softmax(0)
    reference_probabilities = reference_logits[token_ids].softmax(0)
    return (engine_probabilities - reference_probabilities).abs().sum().item() / 2
