"""Makes each `<latent>` the first token of a chunk, but never of a request's first chunk.

The hidden state that it needs has then been computed by the same request's previous chunk.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import compat
from .drafts import mend_drafts
from .grammar import extend_grammars
from .spec import engine_spec

if TYPE_CHECKING:
    from vllm.v1.core.kv_cache_manager import KVCacheBlocks, KVCacheManager
    from vllm.v1.core.kv_cache_utils import BlockHash
    from vllm.v1.core.sched.output import SchedulerOutput
    from vllm.v1.core.sched.scheduler import Scheduler
    from vllm.v1.request import Request


def scheduler_init(original: Callable[..., None]) -> Callable[..., None]:
    """Wraps `Scheduler.__init__`, to hook the scheduler of an engine with a HyRea checkpoint."""

    @functools.wraps(original)
    def __init__(scheduler: Scheduler, *args: Any, **kwargs: Any) -> None:
        original(scheduler, *args, **kwargs)
        spec = engine_spec(scheduler.vllm_config)
        if spec is not None:
            _cut_chunks(scheduler, spec.latent_id)
            _shorten_cache_hits(scheduler.kv_cache_manager, spec.latent_id)
            extend_grammars(scheduler.structured_output_manager, spec)
            if scheduler.vllm_config.speculative_config and compat.installed_release().draft_runner == compat.RUNNER_V1:
                mend_drafts(scheduler, spec)

    return __init__


def _cut_chunks(scheduler: Scheduler, latent_id: int) -> None:
    """Ends each chunk before any `<latent>` that is not its first token.

    The cut is made in `allocate_slots`, since that publishes a prefix-cache hash for each full block it is given. The
    scheduler does not learn of the cut there, so its output is corrected before it is acted on.
    """
    original_allocate = scheduler.kv_cache_manager.allocate_slots
    original_update = scheduler._update_after_schedule
    excess_by_request: dict[str, int] = {}  # how many tokens were cut off in the current step

    def allocate_slots(
        request: Request, num_new_tokens: int, num_new_computed_tokens: int = 0, *args: Any, **kwargs: Any
    ) -> KVCacheBlocks | None:
        excess_by_request.pop(request.request_id, None)
        if num_new_tokens > 1:
            start = request.num_computed_tokens + num_new_computed_tokens
            later_tokens = request.all_token_ids[start + 1 : start + num_new_tokens]
            if latent_id in later_tokens:
                chunk_length = 1 + later_tokens.index(latent_id)
                excess = num_new_tokens - chunk_length
                excess_by_request[request.request_id] = excess
                num_new_tokens = chunk_length
                # Room for the excess is still reserved. Otherwise a request that cannot fit would be admitted,
                # preempted and admitted again.
                kwargs["num_lookahead_tokens"] = kwargs.get("num_lookahead_tokens", 0) + excess
                _ask_for_one_chunk_at_a_time(request, latent_id)
        return original_allocate(request, num_new_tokens, num_new_computed_tokens, *args, **kwargs)

    def update_after_schedule(output: SchedulerOutput) -> None:
        for request_id, excess in excess_by_request.items():
            if request_id in output.num_scheduled_tokens:
                output.num_scheduled_tokens[request_id] -= excess
                output.total_num_scheduled_tokens -= excess
        excess_by_request.clear()
        original_update(output)

    scheduler.kv_cache_manager.allocate_slots = allocate_slots
    scheduler._update_after_schedule = update_after_schedule


def _ask_for_one_chunk_at_a_time(request: Request, latent_id: int) -> None:
    """Makes a request that has been cut ask only for the tokens up to its next `<latent>`.

    A cut's excess still counts against the step's token budget, so a prompt of many spans would starve other requests.
    """
    if not hasattr(request, "hyrea_latent_id"):
        request.__class__ = _request_class(request.__class__)
        request.hyrea_latent_id = latent_id


@functools.cache
def _request_class(base: Any) -> type:
    class HyReaRequest(base):
        hyrea_latent_id: int

        @property
        def num_tokens_with_spec(self) -> int:
            """How far a running request wants to get. Only the scheduler reads it."""
            try:
                return self.all_token_ids.index(self.hyrea_latent_id, self.num_computed_tokens + 1)
            except ValueError:  # no <latent> is left
                return super().num_tokens_with_spec

    return HyReaRequest


def _shorten_cache_hits(manager: KVCacheManager, latent_id: int) -> None:
    """Makes a prefix-cache hit that ends just before a `<latent>` give up its last block.

    The cache holds no hidden states, so the token before the `<latent>` must be computed again.
    """
    original_get_blocks = manager.get_computed_blocks
    original_find_hit = manager.coordinator.find_longest_cache_hit

    def find_hit(request: Request, block_hashes: list[BlockHash], max_length: int, *args: Any, **kwargs: Any) -> object:
        while True:
            hit = original_find_hit(block_hashes, max_length, *args, **kwargs)
            hit_length = hit[1]
            if not hit_length or request.all_token_ids[hit_length] != latent_id:
                return hit
            max_length = hit_length - 1

    def get_computed_blocks(request: Request, *args: Any, **kwargs: Any) -> object:
        # vLLM does not pass the request to the coordinator, so the search is replaced for this one call.
        manager.coordinator.find_longest_cache_hit = functools.partial(find_hit, request)
        try:
            return original_get_blocks(request, *args, **kwargs)
        finally:
            manager.coordinator.find_longest_cache_hit = original_find_hit

    manager.get_computed_blocks = get_computed_blocks
