"""Paged attention in plain torch, as a vLLM backend."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from ..errors import HyReaError
from ..vllm_plugin import compat
from .stubs import returning

if TYPE_CHECKING:
    from vllm.v1.attention.backend import (
        AttentionBackend,
        AttentionImpl,
        AttentionMetadataBuilder,
        CommonAttentionMetadata,
    )
else:
    AttentionBackend, AttentionImpl, AttentionMetadataBuilder = compat.attention_base_classes()


@dataclass
class RequestGroup:
    """Requests whose chunks have the same length, and so share one attention call."""

    query_tokens: torch.Tensor  # [requests, query length]: each query's index among the step's tokens
    key_blocks: torch.Tensor  # [requests, longest key length]: each key's block in the cache
    key_offsets: torch.Tensor  # [requests, longest key length]: each key's place in its block
    mask: torch.Tensor  # [requests, 1, query length, longest key length]


@dataclass
class Metadata:
    groups: list[RequestGroup]
    slot_mapping: torch.Tensor  # [tokens]


class MetadataBuilder(AttentionMetadataBuilder):
    reorder_batch_threshold = 1  # the runner then reorders its batch, as it does for some GPU backends

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """It is abstract in the base class."""
        super().__init__(*args, **kwargs)

    def build(
        self, common_prefix_len: int, common_attn_metadata: CommonAttentionMetadata, fast_build: bool = False
    ) -> Metadata:
        batch = common_attn_metadata
        chunk_starts = batch.query_start_loc[: batch.num_reqs + 1].long()
        query_lengths = chunk_starts.diff()
        key_lengths = batch.seq_lens[: batch.num_reqs].long()
        groups = []
        for query_length in query_lengths[query_lengths > 0].unique().tolist():
            rows = (query_lengths == query_length).nonzero()[:, 0]
            block_table = batch.block_table_tensor[rows].long()
            groups.append(self._group(query_length, chunk_starts[rows, None], key_lengths[rows, None], block_table))
        num_tokens = int(chunk_starts[-1])
        return Metadata(groups, batch.slot_mapping[:num_tokens].long())

    def _group(
        self, query_length: int, chunk_starts: torch.Tensor, key_lengths: torch.Tensor, block_table: torch.Tensor
    ) -> RequestGroup:
        """`chunk_starts` and `key_lengths` are [requests, 1], and `block_table` is [requests, blocks]."""
        block_size = self.kv_cache_spec.block_size
        query_offsets = torch.arange(query_length)
        query_positions = key_lengths - query_length + query_offsets
        key_positions = torch.arange(int(key_lengths.max()))
        # A shorter request repeats its last key, since an unwritten slot may hold NaN, which no mask hides.
        written_positions = torch.minimum(key_positions, key_lengths - 1)
        return RequestGroup(
            query_tokens=chunk_starts + query_offsets,
            key_blocks=block_table.gather(1, written_positions // block_size),
            key_offsets=written_positions % block_size,
            mask=key_positions <= query_positions[:, None, :, None],
        )


class Attention(AttentionImpl):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None = None,
        sliding_window: int | None = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: float | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if alibi_slopes is not None or sliding_window or logits_soft_cap or kv_cache_dtype != "auto":
            raise HyReaError("HYREA_DEVICE=cpu has no ALiBi, sliding window, soft cap or quantised KV cache.")
        self.num_heads = num_heads
        self.head_size = head_size
        self.scale = scale
        self.num_kv_heads = num_kv_heads

    def forward(
        self,
        layer: torch.nn.Module,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: Metadata | None,
        output: torch.Tensor,
        **kwargs: Any,
    ) -> torch.Tensor:
        """Stores the step's keys and values, and attends. All but the cache are [tokens, heads, head size]."""
        if attn_metadata is None:  # a dummy run
            return output.zero_()
        kv_cache = kv_cache.transpose(1, 2)  # [blocks, block size, heads, 2 * head size]
        block_size = kv_cache.shape[1]
        slots = attn_metadata.slot_mapping
        kv_cache[slots // block_size, slots % block_size] = torch.cat([key, value], -1)[: len(slots)]
        for group in attn_metadata.groups:
            keys, values = kv_cache[group.key_blocks, group.key_offsets].transpose(1, 2).chunk(2, dim=-1)
            queries = query[group.query_tokens].transpose(1, 2)
            result = scaled_dot_product_attention(queries, keys, values, group.mask, scale=self.scale, enable_gqa=True)
            output[group.query_tokens] = result.transpose(1, 2)
        return output


class Backend(AttentionBackend):
    accept_output_buffer = True
    get_builder_cls = staticmethod(returning(MetadataBuilder))
    get_impl_cls = staticmethod(returning(Attention))
    get_metadata_cls = staticmethod(returning(Metadata))
    get_name = staticmethod(returning("CUSTOM"))

    @staticmethod
    def get_kv_cache_shape(
        num_blocks: int, block_size: int, num_kv_heads: int, head_size: int, cache_dtype_str: str = "auto"
    ) -> tuple[int, ...]:
        """The layout that the newest vLLM gives every backend, so that one `forward` serves all versions."""
        return num_blocks, num_kv_heads, block_size, 2 * head_size
