"""Two autograd functions that pass a tensor on from round to round, so that all rounds share one gradient buffer.

Every round uses the same weights, and the keys and values of the rounds before it. Left to itself, autograd would
allocate a whole new gradient for them in each round, and then add those up. Here each function also returns the shared
tensor, for the next round to use. In the backward, that output's gradient is the sum over all later rounds, and this
round adds its own part in place.
"""

from typing import Any

import torch
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear


class SharedLinear(torch.autograd.Function):
    """Several linear projections of one input.

    `apply(inputs, *weights, *biases)` returns one output for each weight, and then the weights for the next round.
    A bias may be None.
    """

    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, *weights_and_biases: torch.Tensor) -> tuple[torch.Tensor, ...]:
        count = len(weights_and_biases) // 2
        weights = weights_and_biases[:count]
        biases = weights_and_biases[count:]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(inputs, *weights)
        outputs = [linear(inputs, weight, bias) for weight, bias in zip(weights, biases, strict=True)]
        return *outputs, *weights

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, *weights = ctx.saved_tensors
        count = len(weights)
        input_needs_grad = ctx.needs_input_grad[0]
        bias_needs_grad = ctx.needs_input_grad[-count:]

        grad_input: torch.Tensor | None = None
        grad_weights = []
        grad_biases = []
        for index, weight in enumerate(weights):
            grad_output = grads[index]
            grad_from_later_rounds: torch.Tensor | None = grads[count + index]
            if grad_input is not None:
                grad_input.addmm_(grad_output, weight)
            elif input_needs_grad:
                grad_input = grad_output.mm(weight)
            if grad_from_later_rounds is None:
                grad_weights.append(grad_output.t().mm(inputs))
            else:
                grad_weights.append(grad_from_later_rounds.addmm_(grad_output.t(), inputs))
            grad_biases.append(grad_output.sum(0) if bias_needs_grad[index] else None)
        return grad_input, *grad_weights, *grad_biases


class AppendKeyValues(torch.autograd.Function):
    """A differentiable KV cache.

    `apply(key_values, cache, tokens, key_indices)` writes `key_values` to `cache[tokens]`. It returns
    `cache[key_indices]`, and the cache for the next round.
    """

    @staticmethod
    def forward(
        ctx: Any, key_values: torch.Tensor, cache: torch.Tensor, tokens: slice, key_indices: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        ctx.set_materialize_grads(False)
        ctx.cache_shape = cache.shape
        ctx.tokens = tokens
        ctx.key_indices = key_indices
        cache.data[tokens] = key_values  # hidden from autograd, which is safe since no round overwrites another's
        return cache.index_select(0, key_indices), cache

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, grad_output: torch.Tensor, grad_cache: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor, None, None]:
        if grad_cache is None:  # this is the last round
            grad_cache = grad_output.new_zeros(ctx.cache_shape)
        grad_cache.index_add_(0, ctx.key_indices, grad_output)
        return grad_cache[ctx.tokens], grad_cache, None, None
