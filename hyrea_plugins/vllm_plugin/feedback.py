"""The input rule and the decoding rule on the device, for one engine step. Nothing here waits for the device."""

from typing import Any

import torch

from ..errors import HyReaError
from ..method.decoding import PLACEHOLDER, ZEROS, DecodingRule
from ..method.spec import Spec
from .recorder import Recorder

SET_CONTROL = "hyrea_set_control"  # the worker method


class Feedback:
    """Each step calls `track`, `feed`, `constrain`, `overrule` and `keep`, in that order."""

    def __init__(self, spec: Spec, vllm_config: Any, device: torch.device) -> None:
        model, slots = vllm_config.model_config, vllm_config.scheduler_config.max_num_seqs
        self.recorder = Recorder(spec.latent_id)
        self._latent_id = spec.latent_id
        self._control: str | None = None
        self._rule = DecodingRule(spec, model.get_vocab_size(), device)
        # One slot per unfinished request.
        self._hidden = torch.zeros(slots, model.get_hidden_size(), dtype=model.dtype, device=device)
        self._depth = torch.zeros(slots, dtype=torch.long, device=device)
        self._slot_of: dict[str, int] = {}
        self._free = list(range(slots))
        self._batch: list[str] = []
        self._last_call = ""

    def set_control(self, control: str | None) -> None:
        """One of `decoding.CONTROLS`, or None. The caller must empty the prefix cache."""
        self._control = control

    def track(self, scheduler_output: Any) -> None:
        for request_id in scheduler_output.finished_req_ids:
            if request_id in self._slot_of:
                self._free.append(self._slot_of.pop(request_id))
                self._batch = []  # the id may come back as another request
        self.recorder.track(scheduler_output)

    def feed(
        self, request_ids: list[str], starts: torch.Tensor, ids: torch.Tensor, embedded: torch.Tensor, out: torch.Tensor
    ) -> None:
        """Writes the embeddings to `out`, with a latent in place of each `<latent>`'s.

        `ids` is [tokens], and `embedded` and `out` are [tokens, hidden]. Request i's chunk begins at `starts[i]`.
        """
        if request_ids != self._batch:
            self._assign_slots(request_ids)
        latents = self._hidden.index_select(0, self._slots)
        if self._control == ZEROS:
            latents.zero_()
        elif self._control == PLACEHOLDER:
            latents = embedded[starts[: len(request_ids)].long()]
        self._last: slice | torch.Tensor = slice(len(request_ids))
        if len(ids) == len(request_ids):
            torch.where((ids == self._latent_id)[:, None], latents, embedded, out=out)
        else:
            bounds = starts[: len(request_ids) + 1].long()
            first, self._last = bounds[:-1], bounds[1:] - 1
            out.copy_(embedded)
            out[first] = torch.where((ids[first] == self._latent_id)[:, None], latents, embedded[first])
        self._batch_depth = self._rule.advance(self._depth.index_select(0, self._slots), ids[self._last])
        self._depth.index_copy_(0, self._slots, self._batch_depth)
        self._last_call = "feed"

    def constrain(self, logits: torch.Tensor) -> None:
        """Like `overrule`, it leaves alone the dummy runs of the sampler, which no `feed` comes before."""
        if self._last_call == "feed":
            self._rule.constrain_(logits, self._batch_depth)
            self._last_call = "constrain"

    def overrule(self, sampled: torch.Tensor) -> None:
        if self._last_call == "constrain":
            self._rule.overrule_(sampled, self._batch_depth)
            self._last_call = "overrule"

    def keep(self, hidden: torch.Tensor, positions: torch.Tensor, sampled: torch.Tensor) -> None:
        """`hidden` is [tokens, hidden], `positions` [tokens] and `sampled` [requests, 1]."""
        if self._last_call != "overrule":
            raise HyReaError("Something has replaced vLLM's sampler or its model runner, so spans would not be forced.")
        self._last_call = "keep"
        last_hidden = hidden[self._last]
        self._hidden.index_copy_(0, self._slots, last_hidden)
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
