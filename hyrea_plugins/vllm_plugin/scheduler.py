"""Makes each `<latent>` the first token of a chunk, but never of a request's first chunk."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from . import engine_spec


def scheduler_init(stock: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(stock)
    def __init__(scheduler: Any, *args: Any, **kwargs: Any) -> None:
        stock(scheduler, *args, **kwargs)
        if spec := engine_spec(scheduler.vllm_config):
            _cut_chunks(scheduler, spec.latent_id)
            _shorten_cache_hits(scheduler.kv_cache_manager, spec.latent_id)

    return __init__


def _cut_chunks(scheduler: Any, latent_id: int) -> None:
    """The cut is made where slots are allocated, since that publishes a hash for each full block it is given."""
    allocate, commit = scheduler.kv_cache_manager.allocate_slots, scheduler._update_after_schedule
    dropped: dict[str, int] = {}

    def allocate_slots(request: Any, num_new_tokens: int, num_new_computed_tokens: int = 0, *a: Any, **k: Any) -> Any:
        dropped.pop(request.request_id, None)
        if num_new_tokens > 1:
            first = request.num_computed_tokens + num_new_computed_tokens
            after_first = request.all_token_ids[first + 1 : first + num_new_tokens]
            if latent_id in after_first:
                excess = dropped[request.request_id] = num_new_tokens - 1 - after_first.index(latent_id)
                num_new_tokens -= excess
                # Room for the rest is still reserved. Otherwise a request that cannot fit would be admitted,
                # preempted and admitted again.
                k["num_lookahead_tokens"] = k.get("num_lookahead_tokens", 0) + excess
                if not hasattr(request, "hyrea_latent_id"):
                    request.__class__, request.hyrea_latent_id = _asking_for_one_piece(request.__class__), latent_id
        return allocate(request, num_new_tokens, num_new_computed_tokens, *a, **k)

    def update_after_schedule(output: Any) -> None:
        for request_id in dropped.keys() & output.num_scheduled_tokens.keys():
            output.num_scheduled_tokens[request_id] -= dropped[request_id]
            output.total_num_scheduled_tokens -= dropped[request_id]
        dropped.clear()
        commit(output)

    scheduler.kv_cache_manager.allocate_slots = allocate_slots
    scheduler._update_after_schedule = update_after_schedule


@functools.cache
def _asking_for_one_piece(stock: Any) -> type:
    class PieceRequest(stock):
        """A cut's excess is lost to the step's token budget. A prompt of many spans would starve all others of it."""

        @property
        def num_tokens_with_spec(self) -> int:
            """Read only by the scheduler, as how far a running request wants to get."""
            with contextlib.suppress(ValueError):
                return self.all_token_ids.index(self.hyrea_latent_id, self.num_computed_tokens + 1)
            return super().num_tokens_with_spec

    return PieceRequest


def _shorten_cache_hits(manager: Any, latent_id: int) -> None:
    """The cache holds no hidden states, so a hit that ends just before a `<latent>` gives up its last block."""
    get_blocks, find = manager.get_computed_blocks, manager.coordinator.find_longest_cache_hit

    def find_for(request: Any, hashes: Any, limit: int, *args: Any, **kwargs: Any) -> Any:
        while True:
            hit = find(hashes, limit, *args, **kwargs)
            length = hit[1]
            if not length or request.all_token_ids[length] != latent_id:
                return hit
            limit = length - 1

    def get_computed_blocks(request: Any, *args: Any, **kwargs: Any) -> Any:
        manager.coordinator.find_longest_cache_hit = functools.partial(find_for, request)
        try:
            return get_blocks(request, *args, **kwargs)
        finally:
            manager.coordinator.find_longest_cache_hit = find

    manager.get_computed_blocks = get_computed_blocks
