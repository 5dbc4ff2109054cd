"""Two autograd functions that hand a tensor on from round to round, so that all rounds share one gradient buffer.

Left to itself, autograd would make a whole new gradient in each round, and then add them up.
"""

from typing import Any

import torch
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear


class Linear(torch.autograd.Function):
    """Returns `linear(inputs, weight, bias)`, and the weight for the next round to use."""

    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> Any:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(inputs, weight)
        return linear(inputs, weight, bias), weight

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor, later: torch.Tensor | None) -> Any:
        inputs, weight = ctx.saved_tensors
        wants_inputs, _, wants_bias = ctx.needs_input_grad
        total = gradient.T @ inputs if later is None else later.addmm_(gradient.T, inputs)
        return gradient @ weight if wants_inputs else None, total, gradient.sum(0) if wants_bias else None


class Remember(torch.autograd.Function):
    """Writes `own` to `memory[tokens]`. Returns `memory[seen]`, and the memory for the next round to use."""

    @staticmethod
    def forward(ctx: Any, own: torch.Tensor, memory: torch.Tensor, tokens: slice, seen: torch.Tensor) -> Any:
        ctx.set_materialize_grads(False)
        ctx.shape, ctx.tokens, ctx.seen = memory.shape, tokens, seen
        memory.data[tokens] = own  # unknown to autograd, which is safe because no round changes what another wrote
        return memory.index_select(0, seen), memory

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor, later: torch.Tensor | None) -> Any:
        total = (gradient.new_zeros(ctx.shape) if later is None else later).index_add_(0, ctx.seen, gradient)
        return total[ctx.tokens], total, None, None
