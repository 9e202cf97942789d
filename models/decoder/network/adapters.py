"""Linear maps under LoRA, with fewer passes over the activations than peft makes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def adapted_forward(layer: Any, states: Tensor) -> Tensor:
    """What peft computes, without its three extra passes over the output."""
    flat = states.flatten(0, -2)
    output = layer.base_layer(flat)
    low = functional.linear(layer.lora_dropout["default"](flat), layer.lora_A["default"].weight)
    output = output.to(low.dtype)  # a 4-bit layer knows nothing of autocast
    output.addmm_(low, layer.lora_B["default"].weight.to(low.dtype).T, alpha=layer.scaling["default"])
    return output.unflatten(0, states.shape[:-1])  # type: ignore[no-any-return]


class _SharedInput(torch.autograd.Function):
    """One product serves all the A matrices, and the input's gradient is summed inside the products."""

    @staticmethod
    def forward(context: Any, states: Tensor, bases: Sequence[Any], a: Tensor, *bs: Tensor) -> tuple[Tensor, ...]:
        low = states @ a.T
        context.save_for_backward(states, low, a, *bs, *(base.weight for base in bases))
        parts = zip(bases, low.chunk(len(bs), 1), bs, strict=True)
        return tuple(base(states).addmm_(part, b.T) for base, part, b in parts)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        states, low, a, *rest = context.saved_tensors
        bs, weights = rest[: len(gradients)], rest[len(gradients) :]
        to_low = torch.cat([gradient @ b for gradient, b in zip(gradients, bs, strict=True)], 1)
        to_bs = [gradient.T @ part for gradient, part in zip(gradients, low.chunk(len(bs), 1), strict=True)]
        to_states = None
        if context.needs_input_grad[0]:
            to_states = to_low @ a
            for gradient, weight in zip(gradients, weights, strict=True):
                to_states.addmm_(gradient, weight)
        return to_states, None, to_low.T @ states, *to_bs


def _is_plain_lora(layer: Any, states: Tensor) -> bool:
    """Neither in 4 bits nor with a dropout, which would give each adapter an input of its own."""
    if not hasattr(layer, "lora_A"):
        return False
    return layer.base_layer.weight.dtype == states.dtype and isinstance(layer.lora_dropout["default"], nn.Identity)


def project(states: Tensor, *layers: Any) -> Sequence[Tensor]:
    """Each layer's output for the same states, which are (tokens, size)."""
    if not all(_is_plain_lora(layer, states) for layer in layers):
        return [layer(states) for layer in layers]
    a = torch.cat([layer.lora_A["default"].weight * layer.scaling["default"] for layer in layers]).to(states.dtype)
    bs = [layer.lora_B["default"].weight.to(states.dtype) for layer in layers]
    shared: Callable[..., Sequence[Tensor]] = _SharedInput.apply
    return shared(states, [layer.base_layer for layer in layers], a, *bs)
