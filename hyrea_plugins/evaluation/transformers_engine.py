"""Answers evaluation's requests with transformers' `generate`, in batches of similar length, on one device."""

from __future__ import annotations

import gc
from contextlib import ExitStack
from typing import TYPE_CHECKING

import torch
from transformers import AutoModelForCausalLM, GenerationConfig, TopPLogitsWarper

from ..method.decoding import CONTROLS
from ..utils.devices import default_device
from ..utils.padding import pad_rows
from .engine import TOP_TOKENS, Request, Response, TopLogits
from .soft_thinking import SoftThinker

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from transformers import PreTrainedModel

    from .model import EvaluatedModel
    from .settings import Settings


class TransformersEngine:
    """The `Engine` for transformers. The start-up hook has made `generate` decode a HyRea model's spans."""

    def __init__(self, model: EvaluatedModel, dtype: str, batch_size: int) -> None:
        self._model = model
        self._batch_size = batch_size
        self.hf_model: PreTrainedModel = AutoModelForCausalLM.from_pretrained(model.name, dtype=dtype)
        self.hf_model.to(default_device())
        # This drops the checkpoint's saved sampling settings and penalties.
        self.hf_model.generation_config = GenerationConfig(eos_token_id=model.stop_ids, pad_token_id=model.stop_ids[0])

    def generate(self, requests: Sequence[Request], settings: Settings) -> Iterator[tuple[int, Response]]:
        longest_first = sorted(range(len(requests)), key=lambda index: -len(requests[index].prompt_ids))
        for start in range(0, len(requests), self._batch_size):
            indices = longest_first[start : start + self._batch_size]
            responses = self._generate_batch([requests[index] for index in indices], settings)
            yield from zip(indices, responses, strict=True)

    def close(self) -> None:
        del self.hf_model
        gc.collect()
        torch.cuda.empty_cache()

    def _generate_batch(self, requests: list[Request], settings: Settings) -> list[Response]:
        spec = self._model.spec
        input_ids, attention_mask = _pad_on_left([request.prompt_ids for request in requests], self.hf_model.device)
        traced_rows = [row for row, request in enumerate(requests) if request.is_traced]
        recorder = _TopLogitsRecorder(traced_rows, input_ids.device)

        # The recorder comes first, so that a trace shows the model's own logits.
        processors: list[Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = [recorder]
        if spec and settings.mode in ("explicit", "soft"):
            processors.append(_BanTokens(list(spec.marker_ids)))
        with ExitStack() as hooks:
            if settings.soft:
                thinker = SoftThinker(self.hf_model.get_input_embeddings(), self._model, settings.soft, len(requests))
                processors.append(hooks.enter_context(thinker))
            if settings.temperature:
                if spec:  # the decoding rule bans these too, but only after top-p has counted them
                    processors.append(_BanTokens([spec.latent_id, spec.end_id]))
                processors.append(_SeededSampler([request.seed for request in requests], settings, input_ids.device))
            sequences = self.hf_model.generate(
                input_ids,
                attention_mask=attention_mask,
                logits_processor=processors,
                max_new_tokens=max(request.max_tokens for request in requests),
                **self._decoding_options(settings),
            )

        generated = sequences[:, input_ids.shape[1] :].tolist()
        response_ids = [self._trim(ids, request.max_tokens) for ids, request in zip(generated, requests, strict=True)]
        top_logits = recorder.top_logits_by_row(response_lengths=[len(ids) for ids in response_ids])
        return [Response(ids, top_logits.get(row)) for row, ids in enumerate(response_ids)]

    def _decoding_options(self, settings: Settings) -> dict[str, object]:
        options: dict[str, object] = {}
        if self._model.spec and settings.mode in CONTROLS:
            options["hyrea_control"] = settings.mode
        return options

    def _trim(self, generated_ids: list[int], max_tokens: int) -> list[int]:
        """Cuts a row after its stop token or at its own limit. The batch ran on for as long as any row needed."""
        token_ids = generated_ids[:max_tokens]
        for position, token_id in enumerate(token_ids):
            if token_id in self._model.stop_ids:
                return token_ids[: position + 1]
        return token_ids


def _pad_on_left(prompts: list[list[int]], device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """The ids and their attention mask, both [rows, longest]."""
    reversed_ids, reversed_mask = pad_rows([prompt_ids[::-1] for prompt_ids in prompts])
    return reversed_ids.flip(1).to(device), reversed_mask.flip(1).to(device)


class _TopLogitsRecorder:
    """A logits processor that keeps some rows' likeliest tokens. They stay on the device until `generate` is done."""

    def __init__(self, rows: list[int], device: torch.device) -> None:
        self._rows = rows
        self._row_index = torch.tensor(rows, dtype=torch.long, device=device)
        self._steps: list[torch.return_types.topk] = []

    def __call__(self, input_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        if self._rows:
            self._steps.append(logits.index_select(0, self._row_index).topk(TOP_TOKENS))
        return logits

    def top_logits_by_row(self, response_lengths: list[int]) -> dict[int, list[TopLogits]]:
        """What was kept for each recorded row, up to the end of its response. The lengths are those of all rows."""
        if not self._rows:
            return {}
        # Both are [recorded rows, steps, TOP_TOKENS].
        token_ids = torch.stack([step.indices for step in self._steps], dim=1).tolist()
        logits = torch.stack([step.values for step in self._steps], dim=1).tolist()
        top_logits = {}
        for row, row_ids, row_logits in zip(self._rows, token_ids, logits, strict=True):
            steps = range(response_lengths[row])
            top_logits[row] = [dict(zip(row_ids[step], row_logits[step], strict=True)) for step in steps]
        return top_logits


class _SeededSampler:
    """A logits processor after which greedy decoding samples, with a seed for each row.

    `generate`'s own sampling has one random stream, so a response would depend on the rest of its batch. The largest of
    the logits plus Gumbel noise is a sample from their softmax.
    """

    def __init__(self, seeds: list[int], settings: Settings, device: torch.device) -> None:
        self._generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]
        self._temperature = settings.temperature
        self._keep_top_p = TopPLogitsWarper(settings.top_p) if settings.top_p < 1 else None

    def __call__(self, input_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        logits = logits / self._temperature
        if self._keep_top_p is not None:
            logits = self._keep_top_p(input_ids, logits)
        exponentials = torch.empty_like(logits)
        for row, generator in zip(exponentials, self._generators, strict=True):
            row.exponential_(generator=generator)
        return logits - exponentials.clamp_(min=torch.finfo(logits.dtype).tiny).log_()


class _BanTokens:
    """A logits processor that keeps these tokens from being generated."""

    def __init__(self, token_ids: list[int]) -> None:
        self._token_ids = token_ids

    def __call__(self, input_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        logits[:, self._token_ids] = -torch.inf
        return logits
