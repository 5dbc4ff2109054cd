"""Hands each response's latent vectors back to a trainer.

The trainer calls the worker method `START_RECORDING` once, tags each request with `request_tag`, and when one has finished passes the
result of the worker method `TAKE_LATENTS` to `unpack_latents`. An engine that never got `START_RECORDING` ignores tags, so a server's clients
cannot make it hold anything.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ..errors import HyReaError

START_RECORDING, TAKE_LATENTS = "hyrea_start_recording", "hyrea_take_latents"
_TAG = "hyrea_recording"
_PENDING_ROWS = 4096  # hidden states; at most twice as many wait on the device to have the latents picked out

Recording = tuple[list[int], bytes]  # the latents' positions, and their vectors in the model's dtype


def request_tag(name: str) -> dict[str, str]:
    """`extra_args` for the sampling parameters of one request with n = 1."""
    return {_TAG: name}


def unpack_latents(
    recording: Recording, prompt_length: int, response: Sequence[int], latent_id: int, model_config: Any
) -> torch.Tensor:
    """The input of each `<latent>` in the response, [latents, hidden]."""
    positions, data = recording
    row_of = {position - prompt_length: row for row, position in enumerate(positions)}
    wanted = [index for index, token in enumerate(response) if token == latent_id]
    if missing := [index for index in wanted if index not in row_of]:
        raise HyReaError(f"vLLM recorded no vector for the <latent> tokens at {missing} of a response.")
    if not wanted:
        return torch.zeros(0, model_config.get_hidden_size(), dtype=model_config.dtype)
    vectors = torch.frombuffer(bytearray(data), dtype=model_config.dtype).view(len(positions), -1)
    return vectors[[row_of[index] for index in wanted]]


class _Download:
    """A copy to the host that does not wait for the device. Reading it does, if it is not yet done."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor.to("cpu", non_blocking=tensor.is_cuda)
        self._done = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None

    def read(self) -> torch.Tensor:
        if self._done is not None:
            self._done.synchronize()
        return self._tensor


class Recorder:
    """The worker's side. Looking at a step's tokens would stall the device, so steps are looked at in bulk, and late.

    Each `_advance` moves rows one stage on: from pending to sealed, to picked, to their request's latents. What it
    reads was sent to the host by the call before.
    """

    def __init__(self, latent_id: int) -> None:
        self._latent_id = latent_id
        self._started = False
        self._name_of: dict[str, str] = {}
        self._latents: dict[str, dict[int, bytes]] = {}
        self._pending: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []
        self._pending_names: list[str | None] = []
        self._sealed: tuple[list[str | None], torch.Tensor, _Download, _Download] | None = None
        self._picked: tuple[list[tuple[str | None, int]], _Download] | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self._latents)

    def start(self) -> None:
        self._started = True

    def track(self, scheduler_output: Any) -> None:
        if not self._started:
            return
        for request_id in scheduler_output.finished_req_ids:
            self._name_of.pop(request_id, None)
        for request in scheduler_output.scheduled_new_reqs:
            if name := (request.sampling_params.extra_args or {}).get(_TAG):
                self._name_of[request.req_id] = name
                self._latents.setdefault(name, {})

    def add(self, request_ids: list[str], hidden: torch.Tensor, positions: torch.Tensor, sampled: torch.Tensor) -> None:
        """One row per request. The engine reuses these buffers, hence the copies."""
        self._pending.append((hidden.clone(), positions.clone(), sampled.clone()))
        self._pending_names += map(self._name_of.get, request_ids)
        if len(self._pending_names) >= _PENDING_ROWS:
            self._advance()

    def take(self, names: list[str]) -> list[Recording]:
        """Returns and forgets finished requests' latents, while others may still be running."""
        while self._pending or self._sealed or self._picked:
            self._advance()
        taken = [self._latents.pop(name, {}) for name in names]
        return [(list(latents), b"".join(latents.values())) for latents in taken]

    @torch.inference_mode()
    def _advance(self) -> None:
        if self._picked:
            places, vectors = self._picked
            for (name, position), vector in zip(places, vectors.read().view(torch.uint8).numpy(), strict=True):
                if name in self._latents:
                    self._latents[name][position + 1] = vector.tobytes()
        self._picked = None
        if self._sealed:
            names, hidden, sent_positions, sent_tokens = self._sealed
            rows = (sent_tokens.read() == self._latent_id).nonzero()[:, 0]
            places = list(zip([names[row] for row in rows.tolist()], sent_positions.read()[rows].tolist(), strict=True))
            self._picked = places, _Download(hidden.index_select(0, rows.to(hidden.device, non_blocking=True)))
        self._sealed = None
        if self._pending:
            hidden, positions, sampled = map(torch.cat, zip(*self._pending, strict=True))
            self._sealed = self._pending_names, hidden, _Download(positions), _Download(sampled)
        self._pending, self._pending_names = [], []
