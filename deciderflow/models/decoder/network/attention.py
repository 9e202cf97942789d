"""Attention over a prefix tree, in blocks of queries that read only their own keys and their ancestors'."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from deciderflow.models.decoder.network.blocks import Calls, LayerKind, plan_calls
from deciderflow.models.decoder.network.tree import PrefixTree
from deciderflow.models.matmul import onednn_suits

IMPLEMENTATION = "prefix_tree"


@dataclass
class Prefix:
    """The tokens that open every row. The first pass leaves their keys and values here, and later ones skip them."""

    length: int
    layers: dict[nn.Module, tuple[Tensor, Tensor]] = field(default_factory=dict)
    known: bool = False


@dataclass
class TreeAttention:
    """A tree's blocks, made once and shared by all the layers of one kind."""

    tree: PrefixTree
    prefix: Prefix | None = None
    _calls: dict[LayerKind, Calls] = field(default_factory=dict)

    @property
    def skipped(self) -> int:
        return self.prefix.length if self.prefix and self.prefix.known else 0

    def calls(self, kind: LayerKind, like: Tensor) -> Calls:
        if kind not in self._calls:
            self._calls[kind] = plan_calls(self.tree, kind, like, self.skipped)
        return self._calls[kind]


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
        query, key, value, gradient = (states.contiguous() for states in (*inputs, gradient))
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


def _attend_capped(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor, *, cap: float, scale: float, dropout_p: float
) -> Tensor:
    scores = torch.tanh(query @ key.mT * (scale / cap)) * cap + attn_mask
    return functional.dropout(scores.softmax(-1, dtype=torch.float32).to(value.dtype), dropout_p) @ value


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, kernel: Callable[..., Tensor]) -> Tensor:
    """One call. Keys are (tokens, key heads, size), and queries and outputs (tokens, key heads, groups, size)."""
    count, key_heads, groups, size = query.shape
    key, value = (
        states.unflatten(0, (1 if mask is None else len(mask), -1)).transpose(1, 2) for states in (key, value)
    )
    if mask is None:
        # The causal kernel wants a query for each key, so the ancestors get empty ones.
        padded = functional.pad(query.flatten(1, 2), (0, 0, 0, 0, key.shape[2] - count, 0)).transpose(0, 1)[None]
        key, value = key.repeat_interleave(groups, dim=1), value.repeat_interleave(groups, dim=1)
        output = kernel(padded, key, value, is_causal=True)
        return output[0, :, -count:].transpose(0, 1).view(count, key_heads, groups, -1)
    # Heads that share keys are stacked as more queries, so the keys are neither copied nor read again.
    stacked = query.transpose(1, 2).reshape(len(mask), -1, key_heads, size).transpose(1, 2)
    output = kernel(stacked, key, value, attn_mask=mask)
    return output.transpose(1, 2).reshape(count, groups, key_heads, -1).transpose(1, 2)


def attend_over_tree(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    tree_attention: TreeAttention,
    scaling: float,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """An attention function for transformers."""
    # Under autocast the rotary embedding returns float32, which each block would cast again.
    query, key, value = (states.squeeze(0).transpose(0, 1).to(value.dtype) for states in (query, key, value))
    if (prefix := tree_attention.prefix) and prefix.known:
        key, value = (torch.cat(pair) for pair in zip(prefix.layers[module], (key, value), strict=True))
    elif prefix:
        prefix.layers[module] = key[: prefix.length].clone(), value[: prefix.length].clone()
    calls = tree_attention.calls(LayerKind(sliding_window, query.shape[1] // key.shape[1], bool(softcap)), query)
    kernel = partial(_attend_capped, cap=softcap) if softcap else dot_product_attention
    outputs = [
        _attend(*call, kernel=partial(kernel, scale=scaling, dropout_p=dropout))
        for call in zip(
            query.unflatten(1, (key.shape[1], -1)).split(calls.query_counts),
            key.index_select(0, calls.keys).split(calls.key_counts),
            value.index_select(0, calls.keys).split(calls.key_counts),
            calls.masks,
            strict=True,
        )
    ]
    return torch.cat(outputs).flatten(1, 2)[None], None


AttentionInterface.register(IMPLEMENTATION, attend_over_tree)
