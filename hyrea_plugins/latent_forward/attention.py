"""Causal attention for packed pieces, each of which is the end of its row's keys.

Queries are [tokens, heads, size], keys and values [seen tokens, key heads, size], and the result is like the queries.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from itertools import accumulate

import torch
from torch.nn.functional import scaled_dot_product_attention

Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, float], torch.Tensor]  # the float is the dropout
Lengths = Sequence[int]

CALL_COST = 1 << 17  # multiplications that take about as long as one more call


def choose_kernel(
    device: torch.device, dtype: torch.dtype, heads: int, key_heads: int, size: int
) -> Callable[[Lengths, Lengths], Attend]:
    """Returns what makes one round's attention from the lengths of its queries and of its keys."""
    if device.type == "cuda" and dtype.itemsize == 2 and varlen_agrees(device, dtype, heads, key_heads, size):
        return functools.partial(varlen, device=device)
    return functools.partial(masked, device=device, dtype=dtype, width=heads * size)


def varlen(queries: Lengths, keys: Lengths, device: torch.device) -> Attend:
    """One call of torch's FlashAttention, whose causal mask aligns the last query with the last key."""
    starts = torch.tensor([[0, *accumulate(queries)], [0, *accumulate(keys)]], dtype=torch.int32)
    query_starts, key_starts = starts.to(device, non_blocking=True)
    longest = max(2, *queries), max(2, *keys)  # 1 would select the kernel that is meant for decoding

    def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, dropout: float) -> torch.Tensor:
        kernel = torch.ops.aten._flash_attention_forward
        return kernel(query, key, value, query_starts, key_starts, *longest, dropout, True, False)[0]

    return attend


def masked(queries: Lengths, keys: Lengths, device: torch.device, dtype: torch.dtype, width: int) -> Attend:
    """Runs anywhere, with one call for each row. Small rows share a call, and a mask keeps them apart."""
    groups: list[list[tuple[int, int]]] = []
    query_counts: list[int] = []
    key_counts: list[int] = []
    for asks, sees in zip(queries, keys, strict=True):
        if not groups or (query_counts[-1] * sees + key_counts[-1] * asks) * width > CALL_COST:
            groups, query_counts, key_counts = [*groups, []], [*query_counts, 0], [*key_counts, 0]
        groups[-1].append((asks, sees))
        query_counts[-1] += asks
        key_counts[-1] += sees
    masks = [_mask(group, device, dtype) for group in groups]

    def attend(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, dropout: float) -> torch.Tensor:
        # The key heads stand in for the batch, and each is repeated for its query heads without a copy.
        query = query.unflatten(1, (key.shape[1], -1))
        key, value = (tensor[:, :, None].expand(-1, *query.shape[1:]) for tensor in (key, value))
        asked = query.movedim(0, 2).split(query_counts, dim=2)
        seen = (tensor.movedim(0, 2).split(key_counts, dim=2) for tensor in (key, value))
        outputs = [
            scaled_dot_product_attention(query, key, value, mask, dropout, is_causal=mask is None)
            for query, key, value, mask in zip(asked, *seen, masks, strict=True)
        ]
        return torch.cat([output.movedim(2, 0) for output in outputs]).flatten(1, 2)

    return attend


def _mask(group: list[tuple[int, int]], device: torch.device, dtype: torch.dtype) -> torch.Tensor | None:
    """[queries, keys], to be added to the scores. None is the plain causal mask."""
    if len(group) == 1 and group[0][0] == group[0][1]:
        return None
    bounds, start = [], 0
    for asks, sees in group:
        bounds += [(start, start + sees - back) for back in range(asks, 0, -1)]
        start += sees
    first, last = torch.tensor(bounds).to(device, non_blocking=True).split(1, dim=1)
    key = torch.arange(start, device=device)
    return torch.where((first <= key) & (key <= last), 0.0, -torch.inf).to(dtype)


@functools.cache
def varlen_agrees(device: torch.device, dtype: torch.dtype, heads: int, key_heads: int, size: int) -> bool:
    """FlashAttention is a private operator of torch, so it is used only once it has matched `masked` on this device."""
    queries, keys = [1, 5, 3, 150], [4, 5, 200, 300]
    shapes = [(sum(queries), heads, size), *[(sum(keys), key_heads, size)] * 2]

    def results(attend: Attend) -> list[torch.Tensor]:
        generator = torch.Generator().manual_seed(0)
        query, key, value = (
            torch.randn(s, generator=generator, device="cpu").to(device, dtype).requires_grad_() for s in shapes
        )
        output = attend(query, key, value, 0.0)
        return [output, *torch.autograd.grad(output, (query, key, value), query.detach())]

    with torch.inference_mode(False), torch.enable_grad():
        expected = results(masked(queries, keys, device, dtype, heads * size))
        try:
            pairs = zip(results(varlen(queries, keys, device)), expected, strict=True)
            if all((got - want).float().norm() < 0.05 * want.float().norm() for got, want in pairs):
                return True
            cause = "its results differ from plain attention's"
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
    warnings.warn(f"HyRea is using slower attention, as it cannot use FlashAttention here: {cause}", stacklevel=2)
    return False
