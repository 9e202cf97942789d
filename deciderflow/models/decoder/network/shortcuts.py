"""Leaner forms of a model's own parts. Each gives the same logits and gradients as what it stands in for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from deciderflow.models.matmul import onednn_suits

PLAIN_NORMS = ("LlamaRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm")


class AtSlots:
    """Runs the last layer's feed-forward part at the slots alone, since nothing reads the other tokens after it."""

    def __init__(self, feed_forward: nn.Module) -> None:
        # Kept until the next pass, so that gradient checkpointing finds them again. None: every token.
        self.slots: Tensor | None = None
        self._plain = feed_forward.forward
        feed_forward.forward = self._forward

    def _forward(self, states: Tensor) -> Any:
        if self.slots is None:
            return self._plain(states)
        output = self._plain(states.index_select(1, self.slots))
        return torch.zeros_like(states, dtype=output.dtype).index_copy_(1, self.slots, output)


class _RootMeanSquareNorm(torch.autograd.Function):
    """The CPU has a fused backward pass for a layer norm alone, which differs from this one by a mean."""

    @staticmethod
    def forward(context: Any, states: Tensor, gains: Tensor, epsilon: float) -> Tensor:
        lengths = torch.linalg.vector_norm(states, dim=-1, keepdim=True).float()
        scales = (lengths.square() / len(gains) + epsilon).rsqrt()
        context.save_for_backward(states, gains, scales)
        return (states * scales.to(states.dtype)).mul_(gains)  # type: ignore[no-any-return]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None]:
        states, gains, scales = context.saved_tensors
        wanted = [True, context.needs_input_grad[1], False]
        to_states, to_gains, _ = torch.ops.aten.native_layer_norm_backward(
            gradient, states, gains.shape, torch.zeros_like(scales), scales, gains.float(), None, wanted
        )
        mean = scales * (gradient @ gains)[..., None] / len(gains)
        return to_states.add_(mean.to(states.dtype)), to_gains, None


class _AttentionByProducts(torch.autograd.Function):
    """torch's fused backward pass multiplies with MKL, so plain products beat it where oneDNN is faster."""

    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float) -> Tensor:
        context.save_for_backward(query, key, value, mask)
        context.scale = scale
        return functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        *inputs, mask = context.saved_tensors
        # Or each product would make its own copy.
        query, key, value, gradient = (each.contiguous() for each in (*inputs, gradient))
        query = query * context.scale
        weights = (query @ key.mT).add_(mask).softmax(-1)
        to_scores = torch.ops.aten._softmax_backward_data(gradient @ value.mT, weights, -1, weights.dtype)
        return (to_scores @ key).mul_(context.scale), to_scores.mT @ query, weights.mT @ gradient, None, None


def dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    *,
    scale: float,
    dropout_p: float,
    is_causal: bool = False,
) -> Tensor:
    if not is_causal and query.is_cpu and query.requires_grad and not dropout_p and onednn_suits():
        by_products: Callable[..., Tensor] = _AttentionByProducts.apply
        return by_products(query, key, value, attn_mask, scale)
    return functional.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, scale=scale)


def _norm_forward(norm: Any, plain: Callable[[Tensor], Tensor], states: Tensor) -> Tensor:
    if states.is_cpu and states.dtype == norm.weight.dtype != torch.float16:
        fused: Callable[..., Tensor] = _RootMeanSquareNorm.apply
        return fused(states.contiguous(), norm.weight, norm.variance_epsilon)
    return plain(states)


def fuse_norms(model: nn.Module) -> None:
    for module in model.modules():
        if type(module).__name__ in PLAIN_NORMS:
            module.forward = partial(_norm_forward, module, module.forward)
