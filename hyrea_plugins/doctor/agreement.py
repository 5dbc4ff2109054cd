"""Checks that each engine decodes a checkpoint as the reference loop does, on this machine's device."""

from contextlib import closing
from functools import partial
from statistics import fmean
from typing import Any

import torch

from ..errors import HyReaError
from ..evaluation.engine import Request, Response, choose_dtype, choose_engine, start_engine
from ..evaluation.model import EvaluatedModel
from ..evaluation.settings import Resources, Settings
from ..evaluation.transformers_engine import TransformersEngine
from ..method import reference
from ..method.spec import require_spec
from .installation import Check

QUESTIONS = [f"What is {number} times {number + 5}, less {3 * number}?" for number in range(4, 12)]
TEXT_TOKENS = 4
TOLERANCE = {"float32": 0.002, "bfloat16": 0.06}  # of the mean total variation distance


def checks(checkpoint: str) -> dict[str, Check]:
    subject = EvaluatedModel(checkpoint)
    require_spec(subject.config)
    engines = dict.fromkeys(["transformers", choose_engine(None, "hybrid")])
    return {
        f"decoding in {engine}": partial(_compare, subject, Settings(engine, choose_dtype(None))) for engine in engines
    }


def _compare(subject: EvaluatedModel, settings: Settings) -> str:
    """Each prompt opens a span, so the check does not depend on the model's choosing to."""
    spec = require_spec(subject.config)
    limit = len(spec.span) - 1 + TEXT_TOKENS
    requests = [Request([*prompt, spec.start_id], limit, 0, is_traced=True) for prompt in subject.prompts(QUESTIONS)]
    length = limit + max(len(request.prompt) for request in requests)
    with closing(start_engine(subject, settings, Resources(), length)) as engine:
        pairs = [(requests[index].prompt, response) for index, response in engine.generate(requests, settings)]
    if any(response.ids[: len(spec.span) - 1] != spec.span[1:] for _, response in pairs):
        raise HyReaError("It does not force the rest of a span. Install a supported version, and check again.")
    with closing(TransformersEngine(subject, settings.dtype, 1)) as plain:
        gap, control = (_distance(plain.model, pairs, feed) for feed in (torch.clone, None))
    found = f"{gap:.2g} from the reference loop in {settings.dtype}, and {control:.2g} from one with no feedback"
    if not gap <= TOLERANCE[settings.dtype] or control < gap / 2:
        raise HyReaError(f"Its probabilities are {found}. Do not use it for this checkpoint on this machine.")
    return found


@torch.no_grad()
def _distance(model: Any, pairs: list[tuple[list[int], Response]], feed: Any) -> float:
    """Between the next-token distributions wherever the model chose, over the engine's likeliest tokens."""
    spec, distances = require_spec(model.config), []
    for prompt, (ids, top) in pairs:
        hidden = reference.hidden_states(model, prompt + ids, feed)[len(prompt) - 1 : -1]
        for token, theirs, logits in zip(
            ids, top or [], model.get_output_embeddings()(hidden).float().cpu(), strict=True
        ):
            if spec.is_sampled(token):
                free = {each: logit for each, logit in theirs.items() if spec.is_sampled(each)}
                difference = torch.tensor(list(free.values())).softmax(0) - logits[list(free)].softmax(0)
                distances.append(difference.abs().sum().item() / 2)
    return fmean(distances)
