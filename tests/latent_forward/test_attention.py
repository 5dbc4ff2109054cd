"""Each attention kernel against plain causal attention, row by row."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hyrea_plugins.latent_forward import attention

HEADS, KEY_HEADS, SIZE = 4, 2, 16
CPU = torch.device("cpu")
ROWS = st.lists(st.tuples(st.integers(1, 9), st.integers(0, 9)), min_size=1, max_size=5)


def plain(query, key, value, queries, keys, aligned_at_end=True):
    outputs = []
    for q, k, v in zip(query.split(queries), key.split(keys), value.split(keys), strict=True):
        k, v = (each.repeat_interleave(HEADS // KEY_HEADS, dim=1) for each in (k, v))
        allowed = torch.ones(len(q), len(k), device=q.device).tril((len(k) - len(q)) * aligned_at_end).bool()
        scores = torch.einsum("qhd,khd->hqk", q, k).masked_fill(~allowed, -torch.inf) / SIZE**0.5
        outputs.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), v))
    return torch.cat(outputs)


def gap(make, rows, device=CPU, dtype=torch.float32):
    queries, keys = [asks for asks, _ in rows], [asks + earlier for asks, earlier in rows]
    torch.manual_seed(0)
    shapes = [(sum(queries), HEADS, SIZE), *[(sum(keys), KEY_HEADS, SIZE)] * 2]
    inputs = [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]
    outputs = make(queries, keys)(*inputs, 0.0), plain(*(each.float() for each in inputs), queries, keys)
    ours, expected = ([each, *torch.autograd.grad(each.square().sum(), inputs)] for each in outputs)
    return max((a - b).abs().max() / (1 + b.abs().max()) for a, b in zip(ours, expected, strict=True))


@settings(max_examples=40)
@given(ROWS, st.sampled_from([1, 2000, 10**9]))
def test_masked_attention_however_rows_share_calls(rows, width):
    assert gap(lambda queries, keys: attention.masked(queries, keys, CPU, torch.float32, width), rows) < 1e-5


@pytest.mark.skipif(not torch.cuda.is_available(), reason="FlashAttention needs a GPU")
@pytest.mark.parametrize("rows", [[(1, 7), (1, 2)], [(300, 0), (5, 700), (1, 1)]])
def test_flash_attention_on_a_gpu(rows):
    device = torch.device("cuda")
    assert attention.varlen_agrees(device, torch.bfloat16, HEADS, KEY_HEADS, SIZE)
    assert gap(lambda queries, keys: attention.varlen(queries, keys, device), rows, device, torch.bfloat16) < 0.05


def test_torch_accepts_the_flash_attention_call_and_its_backward():
    query, key, value = (
        torch.empty(n, h, SIZE, device="meta", requires_grad=True) for n, h in [(3, 4), (9, 2), (9, 2)]
    )
    output = attention.varlen([1, 2], [4, 5], torch.device("meta"))(query, key, value, 0.0)
    assert [each.shape for each in torch.autograd.grad(output.sum(), (query, key))] == [query.shape, key.shape]


@pytest.mark.parametrize("aligned_at_end", [True, False, None])
def test_flash_attention_is_used_only_if_it_agrees(monkeypatch, recwarn, aligned_at_end):
    """The operator has no CPU kernel. Stand-ins show that the check tells a right one from a wrong one."""

    def stand_in(query, key, value, query_starts, key_starts, *rest):
        return [plain(query, key, value, query_starts.diff().tolist(), key_starts.diff().tolist(), aligned_at_end)]

    if aligned_at_end is not None:
        monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", stand_in)
    assert attention.varlen_agrees.__wrapped__(CPU, torch.bfloat16, HEADS, KEY_HEADS, SIZE) == bool(aligned_at_end)
    assert any("slower attention" in str(each.message) for each in recwarn) != bool(aligned_at_end)
