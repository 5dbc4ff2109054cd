"""Hands each response's latent vectors back to a trainer.

1. The trainer calls the worker method `START_RECORDING`, once.
2. It tags each request with `request_tag`.
3. When a request has finished, it calls the worker method `TAKE_LATENTS`, and passes the result to `unpack_latents`.

An engine that never got `START_RECORDING` ignores tags, so a server's clients cannot make it hold anything.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch

from ..errors import HyReaError

if TYPE_CHECKING:
    from vllm.config import ModelConfig
    from vllm.v1.core.sched.output import SchedulerOutput

START_RECORDING = "hyrea_start_recording"
TAKE_LATENTS = "hyrea_take_latents"
_TAG = "hyrea_recording"
_PENDING_ROWS = 4096  # hidden states; at most twice as many wait on the device to have the latents picked out

# The latents' positions, and their vectors in the model's dtype. It is a plain tuple so that vLLM's RPC can carry it.
Recording = tuple[list[int], bytes]


def request_tag(name: str) -> dict[str, str]:
    """The `extra_args` that record a request under this name. The request must have n = 1."""
    return {_TAG: name}


def unpack_latents(
    recording: Recording, prompt_length: int, response: Sequence[int], latent_id: int, model_config: ModelConfig
) -> torch.Tensor:
    """The input of each `<latent>` in the response, as [latents, hidden]."""
    positions, data = recording
    row_by_index = {position - prompt_length: row for row, position in enumerate(positions)}
    latent_indices = [index for index, token in enumerate(response) if token == latent_id]
    missing = [index for index in latent_indices if index not in row_by_index]
    if missing:
        raise HyReaError(f"vLLM recorded no vector for the <latent> tokens at {missing} of a response.")
    if not latent_indices:
        return torch.zeros(0, model_config.get_hidden_size(), dtype=model_config.dtype)
    vectors = torch.frombuffer(bytearray(data), dtype=model_config.dtype).view(len(positions), -1)
    return vectors[[row_by_index[index] for index in latent_indices]]


class _HostCopy:
    """A copy to the host that starts without waiting for the device. `read` waits, if it is not yet done."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor.to("cpu", non_blocking=tensor.is_cuda)
        self._done = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None

    def read(self) -> torch.Tensor:
        if self._done is not None:
            self._done.synchronize()
        return self._tensor


class _Step(NamedTuple):
    """One engine step, with a row for the last token of each request's chunk."""

    hidden_states: torch.Tensor  # [requests, hidden]
    positions: torch.Tensor  # [requests]
    sampled: torch.Tensor  # [requests]


class _SealedRows(NamedTuple):
    """Many steps joined together, whose tokens are on their way to the host."""

    names: list[str | None]  # None for a request with no tag
    hidden_states: torch.Tensor
    positions: _HostCopy
    sampled: _HostCopy


class _PickedRows(NamedTuple):
    """The rows that sampled a `<latent>`, whose hidden states are on their way to the host."""

    names: list[str | None]
    positions: list[int]
    hidden_states: _HostCopy


class Recorder:
    """Collects the latents in a worker.

    Reading a step's tokens would stall the device, so steps are read in bulk, and late. Each `_advance` moves rows one
    stage on: from pending to sealed, to picked, to their request's latents. It reads only what the call before it sent
    to the host.
    """

    def __init__(self, latent_id: int) -> None:
        self._latent_id = latent_id
        self._is_started = False
        self._name_by_request: dict[str, str] = {}
        self._latents: dict[str, dict[int, bytes]] = {}  # by name, and then by position
        self._pending: list[_Step] = []
        self._pending_names: list[str | None] = []  # one for each row of the pending steps
        self._sealed: _SealedRows | None = None
        self._picked: _PickedRows | None = None

    @property
    def is_busy(self) -> bool:
        """Whether any tagged request's latents have yet to be taken."""
        return bool(self._latents)

    def start(self) -> None:
        self._is_started = True

    def track(self, scheduler_output: SchedulerOutput) -> None:
        """Notes the tags of new requests, and forgets those of finished ones."""
        if not self._is_started:
            return
        for request_id in scheduler_output.finished_req_ids:
            self._name_by_request.pop(request_id, None)
        for request in scheduler_output.scheduled_new_reqs:
            name = (request.sampling_params.extra_args or {}).get(_TAG)
            if name:
                self._name_by_request[request.req_id] = name
                self._latents.setdefault(name, {})

    def add(
        self, request_ids: list[str], hidden_states: torch.Tensor, positions: torch.Tensor, sampled: torch.Tensor
    ) -> None:
        """Queues one step, with a row for each request. The tensors are copied, since the engine reuses them."""
        self._pending.append(_Step(hidden_states.clone(), positions.clone(), sampled.clone()))
        self._pending_names.extend(map(self._name_by_request.get, request_ids))
        if len(self._pending_names) >= _PENDING_ROWS:
            self._advance()

    def take(self, names: list[str]) -> list[Recording]:
        """Returns and forgets the latents of finished requests. Other requests may still be running."""
        while self._pending or self._sealed or self._picked:
            self._advance()
        taken = [self._latents.pop(name, {}) for name in names]
        return [(list(latents), b"".join(latents.values())) for latents in taken]

    @torch.inference_mode()
    def _advance(self) -> None:
        if self._picked:
            self._store(self._picked)
        self._picked = self._pick_latents(self._sealed) if self._sealed else None
        self._sealed = self._seal_pending() if self._pending else None

    def _seal_pending(self) -> _SealedRows:
        hidden_states = torch.cat([step.hidden_states for step in self._pending])
        positions = torch.cat([step.positions for step in self._pending])
        sampled = torch.cat([step.sampled for step in self._pending])
        sealed = _SealedRows(self._pending_names, hidden_states, _HostCopy(positions), _HostCopy(sampled))
        self._pending = []
        self._pending_names = []
        return sealed

    def _pick_latents(self, sealed: _SealedRows) -> _PickedRows:
        rows = (sealed.sampled.read() == self._latent_id).nonzero()[:, 0]
        names = [sealed.names[row] for row in rows.tolist()]
        positions = sealed.positions.read()[rows].tolist()
        device_rows = rows.to(sealed.hidden_states.device, non_blocking=True)
        return _PickedRows(names, positions, _HostCopy(sealed.hidden_states.index_select(0, device_rows)))

    def _store(self, picked: _PickedRows) -> None:
        vectors = picked.hidden_states.read().view(torch.uint8).numpy()  # as bytes, since NumPy has no bfloat16
        for name, position, vector in zip(picked.names, picked.positions, vectors, strict=True):
            if name in self._latents:
                self._latents[name][position + 1] = vector.tobytes()  # it is the next position's input
