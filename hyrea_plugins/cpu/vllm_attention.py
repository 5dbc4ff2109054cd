"""Paged attention in plain torch, as a vLLM backend."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from ..errors import HyReaError
from .stubs import returning

try:
    from vllm.v1.attention.backend import AttentionBackend, AttentionImpl, AttentionMetadataBuilder
except ImportError:  # vLLM 0.11
    from vllm.attention.backends.abstract import AttentionBackend, AttentionImpl
    from vllm.v1.attention.backends.utils import AttentionMetadataBuilder


@dataclass
class Group:
    """Requests whose chunks have one length, and so share one attention call."""

    tokens: torch.Tensor  # [requests, chunk]
    blocks: torch.Tensor  # [requests, longest context]
    offsets: torch.Tensor  # the same, within each block
    mask: torch.Tensor  # [requests, 1, chunk, longest context]


@dataclass
class Metadata:
    groups: list[Group]
    slot_mapping: torch.Tensor  # [tokens]


class Builder(AttentionMetadataBuilder):
    reorder_batch_threshold = 1  # the runner then reorders its batch, as it does for some GPU backends

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    def build(self, common_prefix_len: int, common_attn_metadata: Any, fast_build: bool = False) -> Metadata:
        batch, block_size = common_attn_metadata, self.kv_cache_spec.block_size
        starts, contexts = batch.query_start_loc[: batch.num_reqs + 1].long(), batch.seq_lens[: batch.num_reqs].long()
        chunks, groups = starts.diff(), []
        for chunk in chunks[chunks > 0].unique().tolist():
            rows = (chunks == chunk).nonzero()[:, 0]
            context = contexts[rows, None]
            queries, keys = torch.arange(chunk), torch.arange(int(context.max()))
            written = torch.minimum(keys, context - 1)  # an unwritten slot may hold NaN, which no mask hides
            blocks = batch.block_table_tensor[rows].long().gather(1, written // block_size)
            mask = keys <= (context - chunk + queries)[:, None, :, None]
            groups.append(Group(starts[rows, None] + queries, blocks, written % block_size, mask))
        return Metadata(groups, batch.slot_mapping[: int(starts[-1])].long())


class Attention(AttentionImpl):
    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: Any = None,
        sliding_window: Any = None,
        kv_cache_dtype: str = "auto",
        logits_soft_cap: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if alibi_slopes is not None or sliding_window or logits_soft_cap or kv_cache_dtype != "auto":
            raise HyReaError("HYREA_DEVICE=cpu has no ALiBi, sliding window, soft cap or quantised KV cache.")
        self.num_heads, self.head_size, self.scale, self.num_kv_heads = num_heads, head_size, scale, num_kv_heads

    def forward(
        self,
        layer: Any,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        kv_cache: torch.Tensor,
        attn_metadata: Metadata | None,
        output: torch.Tensor,
        **kwargs: Any,
    ) -> torch.Tensor:
        if attn_metadata is None:  # a dummy run
            return output.zero_()
        kv_cache = kv_cache.transpose(1, 2)  # [blocks, block size, heads, 2 * head size]
        slots, block_size = attn_metadata.slot_mapping, kv_cache.shape[1]
        kv_cache[slots // block_size, slots % block_size] = torch.cat([key, value], -1)[: len(slots)]
        for group in attn_metadata.groups:
            keys, values = kv_cache[group.blocks, group.offsets].transpose(1, 2).chunk(2, dim=-1)
            queries = query[group.tokens].transpose(1, 2)
            result = scaled_dot_product_attention(queries, keys, values, group.mask, scale=self.scale, enable_gqa=True)
            output[group.tokens] = result.transpose(1, 2)
        return output


class Backend(AttentionBackend):
    accept_output_buffer = True
    get_builder_cls = staticmethod(returning(Builder))
    get_impl_cls = staticmethod(returning(Attention))
    get_metadata_cls = staticmethod(returning(Metadata))
    get_name = staticmethod(returning("CUSTOM"))

    @staticmethod
    def get_kv_cache_shape(
        num_blocks: int, block_size: int, num_kv_heads: int, head_size: int, cache_dtype_str: str = "auto"
    ) -> tuple[int, ...]:
        """As vLLM 0.36 has it for every backend."""
        return num_blocks, num_kv_heads, block_size, 2 * head_size
