"""Llama's and Qwen's layers and adapters on a CPU, where the passes between the products take much of a step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from deciderflow.models.decoder.network.attention import IMPLEMENTATION, attend_over_tree
from deciderflow.models.decoder.network.tree import LEAN_FAMILIES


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


def _rotated(states: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    rotated = states * cosines
    (first, second), (first_sines, second_sines) = states.chunk(2, -1), sines.chunk(2, -1)
    first_rotated, second_rotated = rotated.chunk(2, -1)
    first_rotated.addcmul_(second, first_sines, value=-1)
    second_rotated.addcmul_(first, second_sines)
    return rotated


class _Rotation(torch.autograd.Function):
    """The rotary embedding, whose backward pass is the opposite turn."""

    @staticmethod
    def forward(context: Any, states: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
        context.save_for_backward(cosines, sines)
        return _rotated(states, cosines, sines)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        cosines, sines = context.saved_tensors
        return _rotated(gradient, cosines, -sines), None, None


class _Gating(torch.autograd.Function):
    """SwiGLU, which keeps its two slopes where autograd would keep three tensors."""

    @staticmethod
    def forward(context: Any, gate: Tensor, up: Tensor) -> Tensor:
        opened = functional.silu(gate)
        context.save_for_backward(torch.ops.aten.silu_backward(up, gate), opened)
        return opened * up

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        return tuple(gradient * slope for slope in context.saved_tensors)


def _applies(module: Any, states: Tensor) -> bool:
    """Padded rows keep the model's own code, since they are what the tree is checked against and falls back to."""
    return states.is_cpu and module.config._attn_implementation == IMPLEMENTATION


def _attention(
    module: Any, plain: Callable[..., Any], hidden_states: Tensor, position_embeddings: Any, **options: Any
) -> Any:
    if not _applies(module, hidden_states):
        return plain(hidden_states, position_embeddings, **options)
    projected = project(hidden_states.squeeze(0), module.q_proj, module.k_proj, module.v_proj)
    query, key, value = (each.unflatten(1, (-1, module.head_dim)) for each in projected)
    if hasattr(module, "q_norm"):
        query, key = module.q_norm(query), module.k_norm(key)
    rotate: Callable[..., Tensor] = _Rotation.apply
    cosines, sines = (each[0, :, None].to(query.dtype) for each in position_embeddings)
    query, key = rotate(query, cosines, sines), rotate(key, cosines, sines)
    query, key, value = (each.transpose(0, 1)[None] for each in (query, key, value))
    output, _ = attend_over_tree(
        module,
        query,
        key,
        value,
        scaling=module.scaling,
        dropout=module.attention_dropout if module.training else 0.0,
        sliding_window=getattr(module, "sliding_window", None),
        **options,
    )
    return project(output.flatten(2).squeeze(0), module.o_proj)[0][None], None


def _feed_forward(module: Any, plain: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    if not _applies(module, states):
        return plain(states)
    gate, up = project(states.flatten(0, 1), module.gate_proj, module.up_proj)
    gating: Callable[..., Tensor] = _Gating.apply
    gated = gating(gate, up) if gate.requires_grad else functional.silu(gate, inplace=True).mul_(up)
    return project(gated, module.down_proj)[0].view(states.shape)


def make_lean(language_model: Any) -> None:
    config = language_model.config
    if config.model_type in LEAN_FAMILIES and config.hidden_act == "silu":
        for layer in language_model.model.layers:
            layer.self_attn.forward = partial(_attention, layer.self_attn, layer.self_attn.forward)
            layer.mlp.forward = partial(_feed_forward, layer.mlp, layer.mlp.forward)
