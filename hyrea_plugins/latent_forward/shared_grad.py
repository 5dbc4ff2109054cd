"""Two autograd functions that hand a tensor on from round to round, so that all rounds share one gradient buffer.

Left to itself, autograd would make a whole new gradient in each round, and then add them up.
"""

from typing import Any

import torch
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear


class Linear(torch.autograd.Function):
    """Projects one input with n weights and then their n biases. Returns n outputs, and the next round's weights."""

    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, *parameters: Any) -> Any:
        count = len(parameters) // 2
        weights = parameters[:count]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(inputs, *weights)
        return *map(linear, [inputs] * count, weights, parameters[count:]), *weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Any) -> Any:
        inputs, *weights = ctx.saved_tensors
        count, wanted = len(weights), ctx.needs_input_grad
        of_inputs, of_weights, of_biases = None, [], []
        each = zip(weights, gradients[:count], gradients[count:], wanted[-count:], strict=True)
        for weight, gradient, later, wants_bias in each:
            if wanted[0]:
                of_inputs = gradient.mm(weight) if of_inputs is None else of_inputs.addmm_(gradient, weight)
            of_weights.append(gradient.t().mm(inputs) if later is None else later.addmm_(gradient.t(), inputs))
            of_biases.append(gradient.sum(0) if wants_bias else None)
        return of_inputs, *of_weights, *of_biases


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
