"""The input rule and the decoding rule on the device, for one engine step. Nothing here waits for the device."""

from typing import Any

import torch

from ..decoding import DecodingRule
from ..spec import Spec
from .recorder import Recorder


class Feedback:
    """Each step calls `track`, `feed`, `constrain` and `keep`, in that order."""

    def __init__(self, spec: Spec, vllm_config: Any, device: torch.device) -> None:
        model, slots = vllm_config.model_config, vllm_config.scheduler_config.max_num_seqs
        self.recorder = Recorder(spec.latent_id)
        self._latent_id = spec.latent_id
        self._rule = DecodingRule(spec, device)
        # One slot per unfinished request.
        self._hidden = torch.zeros(slots, model.get_hidden_size(), dtype=model.dtype, device=device)
        self._depth = torch.zeros(slots, dtype=torch.long, device=device)
        self._slot_of: dict[str, int] = {}
        self._free = list(range(slots))
        self._batch: list[str] = []

    def track(self, scheduler_output: Any) -> None:
        for request_id in scheduler_output.finished_req_ids:
            if request_id in self._slot_of:
                self._free.append(self._slot_of.pop(request_id))
                self._batch = []  # the id may come back as another request
        self.recorder.track(scheduler_output)

    def feed(self, request_ids: list[str], starts: torch.Tensor, input_ids: torch.Tensor, inputs: torch.Tensor) -> None:
        """Overwrites the embedding of each `<latent>`.

        `input_ids` is [tokens] and `inputs` [tokens, hidden], packed; request i's chunk begins at `starts[i]`.
        """
        if request_ids != self._batch:
            self._assign_slots(request_ids)
        first: slice | torch.Tensor = slice(len(request_ids))
        self._last = first
        if len(input_ids) > len(request_ids):
            bounds = starts[: len(request_ids) + 1].long()
            first, self._last = bounds[:-1], bounds[1:] - 1
        is_latent = input_ids[first] == self._latent_id
        inputs[first] = torch.where(is_latent[:, None], self._hidden[self._slots], inputs[first])
        self._batch_depth = self._rule.advance(self._depth[self._slots], input_ids[self._last])
        self._depth[self._slots] = self._batch_depth

    def constrain(self, logits: torch.Tensor) -> None:
        self._rule.constrain_(logits, self._batch_depth)

    def keep(self, hidden: torch.Tensor, positions: torch.Tensor, sampled: torch.Tensor) -> None:
        """`hidden` is [tokens, hidden], `positions` [tokens] and `sampled` [requests, 1]."""
        self._rule.overrule_(sampled[:, 0], self._batch_depth)
        last_hidden = hidden[self._last]
        self._hidden[self._slots] = last_hidden
        if self.recorder.is_busy:
            self.recorder.add(self._batch, last_hidden, positions[self._last], sampled[:, 0])

    def _assign_slots(self, request_ids: list[str]) -> None:
        for request_id in request_ids:
            if request_id not in self._slot_of:
                if not self._free:  # preempted requests hold on to theirs
                    self._free = list(range(len(self._depth), 2 * len(self._depth)))
                    self._hidden, self._depth = self._hidden.repeat(2, 1), self._depth.repeat(2)
                self._slot_of[request_id] = self._free.pop()
        slots = torch.tensor([self._slot_of[name] for name in request_ids], pin_memory=self._depth.is_cuda)
        self._slots = slots.to(self._depth.device, non_blocking=True)
        self._batch = list(request_ids)
