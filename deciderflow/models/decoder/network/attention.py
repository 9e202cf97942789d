"""Attention over a prefix tree, in blocks of queries that read only their own keys and their ancestors'."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from deciderflow.models.decoder.network.tree import Indices, PrefixTree
from deciderflow.models.devices import onednn_suits, to_device

# Small blocks waste less arithmetic on masked pairs; large ones launch fewer kernels.
BLOCK_QUERIES = {"cpu": 64, "cuda": 1024, "mps": 512}
# Each block copies the keys that it reads, so behind a context this long it takes at least this many queries.
LONG_CONTEXT, LONG_CONTEXT_QUERIES = 256, 128
# From this length a segment takes the causal kernel, whose memory does not grow with the square.
LONG_SEGMENT = 1024
# For one call of the kernel: the share of blank keys, and the pairs of a query and a key.
MOST_PADDING, MOST_PAIRS = 0.2, 2**19
IMPLEMENTATION = "prefix_tree"


@dataclass(frozen=True)
class LayerKind:
    window: int | None
    groups: int  # query heads for each key head
    capped: bool  # no fused kernel caps the scores


@dataclass(frozen=True)
class Block:
    start: int
    stop: int
    causal: bool
    keys: Indices

    @property
    def queries(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Calls:
    query_counts: list[int]
    key_counts: list[int]
    keys: Tensor  # every block's keys, end to end
    masks: list[Tensor | None]  # (blocks, 1, queries, keys), or None for one long segment, plainly causal


def block_queries(device: str, context: float) -> int:
    return max(BLOCK_QUERIES[device], LONG_CONTEXT_QUERIES if context >= LONG_CONTEXT else 0)


def _blocks(tree: PrefixTree, kind: LayerKind, size: int, skipped: int) -> list[Block]:
    long = [
        (segment.start, segment.stop)
        for segment in tree.segments
        if segment.length >= max(LONG_SEGMENT, segment.position)
        and (kind.window is None or segment.position + segment.length <= kind.window)
        and not kind.capped
        and segment.start >= skipped
    ]
    spans, done = [], skipped
    for start, stop in [*long, (len(tree.tokens), len(tree.tokens))]:
        spans += [(first, min(first + size, start), False) for first in range(done, start, size)]
        if stop > start:
            spans.append((start, stop, True))
        done = stop
    return [Block(start, stop, causal, _visible_keys(tree, start, stop, kind.window)) for start, stop, causal in spans]


def _visible_keys(tree: PrefixTree, start: int, stop: int, window: int | None) -> Indices:
    # Depth first, whatever a span sees before itself is an ancestor of its first token.
    ancestors = np.flatnonzero(tree.reach[:start] > start)
    if window is not None:
        last_reader = np.minimum(tree.reach[ancestors], stop) - 1
        nearest = np.minimum.accumulate(tree.positions[start:stop])[last_reader - start]
        ancestors = ancestors[nearest - tree.positions[ancestors] < window]
    return np.concatenate([ancestors, np.arange(start, stop)])


def _calls(blocks: Iterable[Block]) -> list[list[Block]]:
    """Blocks of like shape share a call. On a CPU the backward kernel uses one thread for a block's key head."""
    calls: list[list[Block]] = []
    for block in blocks:
        if calls and _go_together(joined := [*calls[-1], block]):
            calls[-1] = joined
        else:
            calls.append([block])
    return calls


def _go_together(blocks: Sequence[Block]) -> bool:
    if any(block.causal or block.queries != blocks[0].queries for block in blocks):
        return False
    counts = [len(block.keys) for block in blocks]
    padded = len(counts) * max(counts)
    return padded <= (1 + MOST_PADDING) * sum(counts) and padded * blocks[0].queries <= MOST_PAIRS


def _key_table(call: Sequence[Block]) -> Indices:
    """Each block's keys, filled with -1. The fused CUDA kernel would copy a mask whose rows are not aligned."""
    if call[0].causal:
        return call[0].keys[None]
    width = -(-max(len(block.keys) for block in call) // 16) * 16
    return np.stack([np.pad(block.keys, (0, width - len(block.keys)), constant_values=-1) for block in call])


def plan_calls(tree: PrefixTree, kind: LayerKind, like: Tensor, skipped: int) -> Calls:
    size = block_queries(like.device.type, tree.positions[skipped:].mean())
    calls = _calls(_blocks(tree, kind, size, skipped))
    tables = [_key_table(call) for call in calls]
    key_counts = [table.size for table in tables]
    all_keys, reach, positions = (
        to_device(array, like.device) for array in (np.concatenate(tables, axis=None), tree.reach, tree.positions)
    )

    def mask(call: Sequence[Block], keys: Tensor) -> Tensor:
        queries = torch.arange(call[0].start, call[-1].stop, device=like.device).view(len(call), 1, -1, 1)
        keys = keys.view(len(call), 1, 1, -1)
        hidden = (keys < 0) | (keys > queries) | (queries >= reach[keys])
        if kind.window is not None:
            hidden |= positions[queries] - positions[keys] >= kind.window
        return like.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf).repeat_interleave(kind.groups, dim=2)

    masks = [
        None if call[0].causal else mask(call, keys)
        for call, keys in zip(calls, all_keys.split(key_counts), strict=True)
    ]
    return Calls([call[-1].stop - call[0].start for call in calls], key_counts, all_keys.clamp(min=0), masks)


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
