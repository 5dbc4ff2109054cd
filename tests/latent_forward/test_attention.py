"""Each attention kernel against plain causal attention, row by row."""

from functools import partial
from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from hyrea_plugins.latent_forward import attention

HEADS, KEY_HEADS, SIZE = 4, 2, 16
CPU = torch.device("cpu")
DEVICE = torch.device("cuda") if torch.cuda.is_available() else CPU
ROWS = st.lists(st.tuples(st.integers(1, 9), st.integers(0, 9)), min_size=1, max_size=5)


def plain(query, key, value, query_lengths, key_lengths, aligned_at_end=True):
    outputs = []
    for q, k, v in zip(query.split(query_lengths), key.split(key_lengths), value.split(key_lengths), strict=True):
        k = k.repeat_interleave(HEADS // KEY_HEADS, dim=1)
        v = v.repeat_interleave(HEADS // KEY_HEADS, dim=1)
        diagonal = len(k) - len(q) if aligned_at_end else 0
        allowed = torch.ones(len(q), len(k), device=q.device).tril(diagonal).bool()
        logits = torch.einsum("qhd,khd->hqk", q, k).masked_fill(~allowed, -torch.inf) / SIZE**0.5
        outputs.append(torch.einsum("hqk,khd->qhd", logits.softmax(-1), v))
    return torch.cat(outputs)


def gap(make_attention, rows, device=CPU, dtype=torch.float32):
    """The largest error in the output or a gradient. A row is its number of queries, and of earlier keys."""
    query_lengths = [queries for queries, _ in rows]
    key_lengths = [queries + earlier for queries, earlier in rows]
    torch.manual_seed(0)
    key_shape = (sum(key_lengths), KEY_HEADS, SIZE)
    shapes = [(sum(query_lengths), HEADS, SIZE), key_shape, key_shape]
    inputs = [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]

    def with_gradients(output):
        return [output, *torch.autograd.grad(output.square().sum(), inputs)]

    actual = with_gradients(make_attention(query_lengths, key_lengths)(*inputs, 0.0))
    expected = with_gradients(plain(*(tensor.float() for tensor in inputs), query_lengths, key_lengths))
    return max((a - b).abs().max() / (1 + b.abs().max()) for a, b in zip(actual, expected, strict=True))


@settings(max_examples=40)
@given(ROWS, st.sampled_from([1, 2000, 10**9]), st.sampled_from([0, 10**9]))
def test_masked_attention_however_rows_share_calls(rows, width, max_dense_mask):
    with mock.patch.object(attention, "MAX_DENSE_MASK", max_dense_mask):
        assert gap(partial(attention.masked_attention, device=CPU, dtype=torch.float32, width=width), rows) < 1e-5


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_masked_attention_on_rows_longer_than_the_kernels_blocks(dtype, tolerance):
    make_attention = partial(attention.masked_attention, device=DEVICE, dtype=dtype, width=HEADS * SIZE)
    assert gap(make_attention, [(700, 900), (33, 1100), (1100, 1)], DEVICE, dtype) < tolerance


@pytest.mark.skipif(not torch.cuda.is_available(), reason="FlashAttention needs a GPU")
@pytest.mark.parametrize("rows", [[(1, 7), (1, 2)], [(300, 0), (5, 700), (1, 1)]])
def test_flash_attention_on_a_gpu(rows):
    device = torch.device("cuda")
    assert attention.flash_attention_agrees(device, torch.bfloat16, HEADS, KEY_HEADS, SIZE)
    assert gap(partial(attention.flash_attention, device=device), rows, device, torch.bfloat16) < 0.05


def test_torch_accepts_the_flash_attention_call_and_its_backward():
    query, key, value = (
        torch.empty(n, h, SIZE, device="meta", requires_grad=True) for n, h in [(3, 4), (9, 2), (9, 2)]
    )
    output = attention.flash_attention([1, 2], [4, 5], torch.device("meta"))(query, key, value, 0.0)
    assert [gradient.shape for gradient in torch.autograd.grad(output.sum(), (query, key))] == [query.shape, key.shape]


@pytest.mark.parametrize("aligned_at_end", [True, False, None])
def test_flash_attention_is_used_only_if_it_agrees(monkeypatch, recwarn, aligned_at_end):
    """The operator has no CPU kernel. Stand-ins show that the check tells a right one from a wrong one."""

    def stand_in(query, key, value, query_starts, key_starts, *args, **kwargs):
        return [plain(query, key, value, query_starts.diff().tolist(), key_starts.diff().tolist(), aligned_at_end)]

    if aligned_at_end is not None:
        monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", stand_in)
    assert attention.flash_attention_agrees.__wrapped__(CPU, torch.bfloat16, HEADS, KEY_HEADS, SIZE) == bool(
        aligned_at_end
    )
    assert any("slower attention" in str(warning.message) for warning in recwarn) != bool(aligned_at_end)
