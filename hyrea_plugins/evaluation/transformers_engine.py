"""Evaluation's requests in transformers' `generate`, in batches of similar length, on one device."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from transformers import AutoModelForCausalLM, GenerationConfig

from ..method.decoding import CONTROLS
from ..utils.devices import default_device
from ..utils.padding import pad_rows
from .engine import Request, Response
from .model import EvaluatedModel
from .settings import Settings
from .soft_thinking import SoftThinker
from .traces import TOP_TOKENS


class TransformersEngine:
    def __init__(self, subject: EvaluatedModel, dtype: str, batch_size: int) -> None:
        self._subject, self._batch_size = subject, batch_size
        self.model = AutoModelForCausalLM.from_pretrained(subject.name, dtype=dtype)
        self.model.to(default_device())
        # In place of the saved sampling settings and penalties.
        self.model.generation_config = GenerationConfig(eos_token_id=subject.stop_ids, pad_token_id=subject.stop_ids[0])

    def generate(self, requests: Sequence[Request], settings: Settings) -> Iterator[tuple[int, Response]]:
        order = sorted(range(len(requests)), key=lambda index: -len(requests[index].prompt))
        for first in range(0, len(order), self._batch_size):
            batch = order[first : first + self._batch_size]
            yield from zip(batch, self._generate([requests[index] for index in batch], settings), strict=True)

    def _generate(self, requests: list[Request], settings: Settings) -> list[Response]:
        subject, spec = self._subject, self._subject.spec
        ids, mask = (each.flip(1).to(self.model.device) for each in pad_rows([each.prompt[::-1] for each in requests]))
        traced, tops = [row for row, request in enumerate(requests) if request.is_traced], []
        rows = torch.tensor(traced, dtype=torch.long, device=ids.device)
        banned = list(spec.marker_ids) if spec and settings.mode in ("explicit", "soft") else []

        def watch(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            if traced:
                tops.append(scores.index_select(0, rows).topk(TOP_TOKENS))
            if banned:
                scores[:, banned] = -torch.inf
            return scores

        options: dict[str, Any] = {"logits_processor": [watch], "max_new_tokens": max(x.max_tokens for x in requests)}
        if settings.temperature:
            options.update(do_sample=True, temperature=settings.temperature, top_p=settings.top_p, top_k=0)
            torch.manual_seed(requests[0].seed)
        if spec and settings.mode in CONTROLS:
            options["hyrea_control"] = settings.mode
        with ExitStack() as stack:
            if settings.soft:
                thinker = SoftThinker(self.model.get_input_embeddings(), subject, settings.soft, len(requests))
                options["logits_processor"].append(stack.enter_context(thinker))
            generated = self.model.generate(ids, attention_mask=mask, **options)[:, ids.shape[1] :].tolist()

        logits, tokens = (torch.stack(each, 1).tolist() for each in zip(*tops, strict=True)) if tops else ([], [])
        responses = []
        for row, (request, own) in enumerate(zip(requests, generated, strict=True)):
            end = next((at + 1 for at, token in enumerate(own) if token in subject.stop_ids), len(own))
            own, top = own[: min(end, request.max_tokens)], None
            if request.is_traced:
                at = traced.index(row)
                top = [dict(zip(tokens[at][step], logits[at][step], strict=True)) for step in range(len(own))]
            responses.append(Response(own, top))
        return responses

    def close(self) -> None:
        del self.model
        gc.collect()
        torch.cuda.empty_cache()
