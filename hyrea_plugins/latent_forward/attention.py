"""Causal attention for one round, in which each row's queries are the last of that row's keys.

Rows are packed with no padding. Queries are [query tokens, heads, head_dim], keys and values are
[key tokens, key-value heads, head_dim], and the result has the queries' shape.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

# From the query, the key, the value and the dropout probability.
Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, float], torch.Tensor]
# From the rows' query lengths and key lengths. All layers share the result.
AttentionFactory = Callable[[Sequence[int], Sequence[int]], Attention]

CALL_COST = 1 << 17  # the number of multiplications that take about as long as one more kernel call
MAX_DENSE_MASK = 1 << 14  # elements; up to this size, a dense mask costs less than reversing the queries
_FLASH_TOLERANCE = 0.05  # relative, and wide enough for the rounding of half precision


def choose_attention(
    device: torch.device, dtype: torch.dtype, heads: int, key_value_heads: int, head_dim: int
) -> AttentionFactory:
    """FlashAttention where it works, and masked attention elsewhere."""
    can_use_flash = device.type == "cuda" and dtype.itemsize == 2
    if can_use_flash and flash_attention_agrees(device, dtype, heads, key_value_heads, head_dim):
        return functools.partial(flash_attention, device=device)
    return functools.partial(masked_attention, device=device, dtype=dtype, width=heads * head_dim)


def flash_attention(query_lengths: Sequence[int], key_lengths: Sequence[int], device: torch.device) -> Attention:
    """One call of torch's variable-length FlashAttention, whose causal mask aligns the last query with the last key."""
    starts = torch.tensor([[0, *accumulate(query_lengths)], [0, *accumulate(key_lengths)]], dtype=torch.int32)
    query_starts, key_starts = starts.to(device, non_blocking=True)
    # A length of 1 would select the kernel that is meant for decoding.
    max_query_length = max(2, *query_lengths)
    max_key_length = max(2, *key_lengths)

    def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, dropout: float) -> torch.Tensor:
        output, *_ = torch.ops.aten._flash_attention_forward(
            query,
            key,
            value,
            query_starts,
            key_starts,
            max_query_length,
            max_key_length,
            dropout,
            is_causal=True,
            return_debug_mask=False,
        )
        return output

    return attend


def masked_attention(
    query_lengths: Sequence[int], key_lengths: Sequence[int], device: torch.device, dtype: torch.dtype, width: int
) -> Attention:
    """Runs on any device, with one call for each group of rows. `width` is heads * head_dim."""
    groups = _group_rows(query_lengths, key_lengths, width)
    query_counts = [group.query_count for group in groups]
    key_counts = [group.key_count for group in groups]
    calls = [_plan_call(group, device, dtype) for group in groups]
    has_grouped_kernel = device.type == "cpu" and _cpu_has_grouped_kernel()

    def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, dropout: float) -> torch.Tensor:
        # The key-value heads stand in for the batch, so each can be repeated for its query heads without a copy.
        query = query.unflatten(1, (key.shape[1], -1))
        key = key[:, :, None]
        value = value[:, :, None]
        if not has_grouped_kernel:
            key = key.expand(-1, *query.shape[1:])
            value = value.expand(-1, *query.shape[1:])
        queries = query.movedim(0, 2).split(query_counts, dim=2)
        keys = key.movedim(0, 2).split(key_counts, dim=2)
        values = value.movedim(0, 2).split(key_counts, dim=2)
        outputs = [call(queries[index], keys[index], values[index], dropout) for index, call in enumerate(calls)]
        return torch.cat([output.movedim(2, 0) for output in outputs]).flatten(1, 2)

    return attend


@dataclass
class _RowGroup:
    """Neighboring rows that share one attention call, in which a mask keeps them apart."""

    rows: list[tuple[int, int]] = field(default_factory=list)  # each one's query length and key length
    query_count: int = 0
    key_count: int = 0

    def add(self, query_length: int, key_length: int) -> None:
        self.rows.append((query_length, key_length))
        self.query_count += query_length
        self.key_count += key_length

    def masked_pairs(self, query_length: int, key_length: int) -> int:
        """How many more query-key pairs would be computed only to be masked, if this row joined."""
        return self.query_count * key_length + self.key_count * query_length


def _group_rows(query_lengths: Sequence[int], key_lengths: Sequence[int], width: int) -> list[_RowGroup]:
    """A row joins the previous group if the work that this wastes costs less than a call of its own."""
    groups = [_RowGroup()]
    for query_length, key_length in zip(query_lengths, key_lengths, strict=True):
        if groups[-1].masked_pairs(query_length, key_length) * width > CALL_COST:
            groups.append(_RowGroup())
        groups[-1].add(query_length, key_length)
    return groups


def _plan_call(group: _RowGroup, device: torch.device, dtype: torch.dtype) -> Attention:
    """The group's one call, on tensors of [key-value heads, query heads for each, tokens, head_dim]."""
    is_one_row = len(group.rows) == 1
    if is_one_row and group.query_count == group.key_count:
        return functools.partial(_attend, is_causal=True)
    if is_one_row and group.query_count * group.key_count > MAX_DENSE_MASK:
        reversed_mask = _make_reversed_mask(group.query_count, group.key_count, device, dtype)
        return lambda query, key, value, dropout: _attend(query.flip(2), key, value, dropout, reversed_mask).flip(2)
    return functools.partial(_attend, mask=_make_dense_mask(group, device, dtype))


def _attend(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    dropout: float,
    mask: torch.Tensor | None = None,
    is_causal: bool = False,
) -> torch.Tensor:
    is_grouped = key.shape[1] < query.shape[1]
    return scaled_dot_product_attention(query, key, value, mask, dropout, is_causal, enable_gqa=is_grouped)


@functools.cache
def _cpu_has_grouped_kernel() -> bool:
    """Whether torch's fused attention takes one key head for several query heads, which torch 2.8's does not.

    Repeated heads cost the backward a gradient of all earlier keys for each query head, in every round.
    """
    query = torch.zeros(1, 2, 1, 8, device="cpu")
    key = query[:, :1]
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            _attend(query, key, key, dropout=0.0)
        except RuntimeError:
            return False
    return True


def _make_reversed_mask(query_count: int, key_count: int, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    """One row's additive mask, [queries, keys], for its queries in reverse order. It takes no memory to speak of.

    Query i from the end sees key j if i + j < key_count. That depends only on i + j, so the mask's rows are
    overlapping views of one vector.
    """
    by_sum = torch.zeros(query_count + key_count, device=device, dtype=dtype)
    by_sum[key_count:] = -torch.inf
    return by_sum.as_strided((query_count, key_count), (1, 1))


def _make_dense_mask(group: _RowGroup, device: torch.device, dtype: torch.dtype) -> torch.Tensor:
    """An additive mask, [queries, keys]."""
    visible_keys = []  # each query's first and last
    row_start = 0
    for query_length, key_length in group.rows:
        row_end = row_start + key_length
        visible_keys += [(row_start, own_key) for own_key in range(row_end - query_length, row_end)]
        row_start = row_end
    first, last = torch.tensor(visible_keys).to(device, non_blocking=True).split(1, dim=1)
    keys = torch.arange(group.key_count, device=device)
    return torch.where((first <= keys) & (keys <= last), 0.0, -torch.inf).to(dtype)


@functools.cache
def flash_attention_agrees(
    device: torch.device, dtype: torch.dtype, heads: int, key_value_heads: int, head_dim: int
) -> bool:
    """Whether FlashAttention matches masked attention on this device, in its output and its gradients.

    It is a private operator of torch, so it is used only after this check.
    """
    query_lengths = [1, 5, 3, 150]
    key_lengths = [4, 5, 200, 300]
    query_shape = (sum(query_lengths), heads, head_dim)
    key_shape = (sum(key_lengths), key_value_heads, head_dim)

    def output_and_gradients(attend: Attention) -> list[torch.Tensor]:
        generator = torch.Generator().manual_seed(0)
        query, key, value = (
            torch.randn(shape, generator=generator, device="cpu").to(device, dtype).requires_grad_()
            for shape in (query_shape, key_shape, key_shape)
        )
        output = attend(query, key, value, 0.0)
        return [output, *torch.autograd.grad(output, (query, key, value), query.detach())]

    with torch.inference_mode(False), torch.enable_grad():
        expected = output_and_gradients(masked_attention(query_lengths, key_lengths, device, dtype, heads * head_dim))
        try:
            actual = output_and_gradients(flash_attention(query_lengths, key_lengths, device))
            if all(map(_is_close, actual, expected)):
                return True
            cause = "its results differ from plain attention's"
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
    warnings.warn(f"HyRea is using slower attention, as it cannot use FlashAttention here: {cause}", stacklevel=2)
    return False


def _is_close(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    return bool((actual - expected).float().norm() < _FLASH_TOLERANCE * expected.float().norm())
