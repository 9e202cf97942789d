"""Attention over a prefix tree, in blocks of queries that read only their own keys and their ancestors'."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from deciderflow.models.decoder.network.shortcuts import dot_product_attention
from deciderflow.models.decoder.network.tree import Indices, PrefixTree
from deciderflow.models.devices import to_device

IMPLEMENTATION = "prefix_tree"
# Small blocks waste less arithmetic on masked pairs; large ones launch fewer kernels.
BLOCK_QUERIES = {"cpu": 96, "cuda": 1024, "mps": 512}
# From this length a segment takes the causal kernel, whose memory does not grow with the square.
LONG_SEGMENT = 1024


@dataclass(frozen=True)
class LayerKind:
    window: int | None
    groups: int  # query heads for each key head
    capped: bool  # no fused kernel caps the scores


@dataclass(frozen=True)
class Blocks:
    query_counts: list[int]
    key_counts: list[int]
    keys: Tensor  # every block's keys, end to end
    masks: list[Tensor | None]  # None: one long segment, plainly causal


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
    _blocks: dict[LayerKind, Blocks] = field(default_factory=dict)

    @property
    def skipped(self) -> int:
        return self.prefix.length if self.prefix and self.prefix.known else 0

    def blocks(self, kind: LayerKind, like: Tensor) -> Blocks:
        if kind not in self._blocks:
            self._blocks[kind] = _plan_blocks(self.tree, kind, like, self.skipped)
        return self._blocks[kind]


def _spans(tree: PrefixTree, kind: LayerKind, size: int, skipped: int) -> list[tuple[int, int, bool]]:
    """Cut the tokens into spans of (start, stop, causal)."""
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
    return spans


def _visible_keys(tree: PrefixTree, start: int, stop: int, window: int | None) -> Indices:
    # Depth first, whatever a span sees before itself is an ancestor of its first token.
    ancestors = np.flatnonzero(tree.reach[:start] > start)
    if window is not None:
        last_reader = np.minimum(tree.reach[ancestors], stop) - 1
        nearest = np.minimum.accumulate(tree.positions[start:stop])[last_reader - start]
        ancestors = ancestors[nearest - tree.positions[ancestors] < window]
    return np.concatenate([ancestors, np.arange(start, stop)])


def _plan_blocks(tree: PrefixTree, kind: LayerKind, like: Tensor, skipped: int) -> Blocks:
    spans = _spans(tree, kind, BLOCK_QUERIES[like.device.type], skipped)
    block_keys = [_visible_keys(tree, start, stop, kind.window) for start, stop, _ in spans]
    key_counts = [len(keys) for keys in block_keys]
    all_keys, reach, positions = (
        to_device(array, like.device) for array in (np.concatenate(block_keys), tree.reach, tree.positions)
    )

    def mask(start: int, stop: int, keys: Tensor) -> Tensor:
        queries = torch.arange(start, stop, device=like.device).repeat(kind.groups)[:, None]
        hidden = (keys > queries) | (queries >= reach[keys])
        if kind.window is not None:
            hidden |= positions[queries] - positions[keys] >= kind.window
        # The fused CUDA kernel copies a mask whose rows are not aligned, in every layer.
        aligned = like.new_zeros(len(queries), -(-len(keys) // 16) * 16)
        return aligned[:, : len(keys)].masked_fill_(hidden, -torch.inf)

    masks = [
        None if causal else mask(start, stop, keys)
        for (start, stop, causal), keys in zip(spans, all_keys.split(key_counts), strict=True)
    ]
    return Blocks([stop - start for start, stop, _ in spans], key_counts, all_keys, masks)


def _attend_capped(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor, *, cap: float, scale: float, dropout_p: float
) -> Tensor:
    scores = torch.tanh(query @ key.mT * (scale / cap)) * cap + attn_mask
    return functional.dropout(scores.softmax(-1, dtype=torch.float32).to(value.dtype), dropout_p) @ value


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, kernel: Callable[..., Tensor]) -> Tensor:
    """One block. Tensors come and go as (tokens, heads, size)."""
    count, heads, size = query.shape
    key, value = key.transpose(0, 1)[None], value.transpose(0, 1)[None]
    key_heads, groups = key.shape[1], heads // key.shape[1]
    if mask is None:
        # The causal kernel wants a query for each key, so the ancestors get empty ones.
        padded = functional.pad(query, (0, 0, 0, 0, key.shape[2] - count, 0)).transpose(0, 1)[None]
        key, value = key.repeat_interleave(groups, dim=1), value.repeat_interleave(groups, dim=1)
        output = kernel(padded, key, value, is_causal=True)
        return output[0, :, -count:].transpose(0, 1)
    # Heads that share keys are stacked as more queries, so the keys are neither copied nor read again.
    stacked = query.transpose(0, 1).reshape(1, key_heads, groups * count, size)
    output = kernel(stacked, key, value, attn_mask=mask)
    return output[0].reshape(heads, count, -1).transpose(0, 1)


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
    query, key, value = (states[0].transpose(0, 1).to(value.dtype) for states in (query, key, value))
    if (prefix := tree_attention.prefix) and prefix.known:
        key, value = (torch.cat(each) for each in zip(prefix.layers[module], (key, value), strict=True))
    elif prefix:
        prefix.layers[module] = key[: prefix.length].clone(), value[: prefix.length].clone()
    blocks = tree_attention.blocks(LayerKind(sliding_window, query.shape[1] // key.shape[1], bool(softcap)), query)
    kernel = partial(_attend_capped, cap=softcap) if softcap else dot_product_attention
    outputs = [
        _attend(*block, kernel=partial(kernel, scale=scaling, dropout_p=dropout))
        for block in zip(
            query.split(blocks.query_counts),
            key.index_select(0, blocks.keys).split(blocks.key_counts),
            value.index_select(0, blocks.keys).split(blocks.key_counts),
            blocks.masks,
            strict=True,
        )
    ]
    return torch.cat(outputs)[None], None


AttentionInterface.register(IMPLEMENTATION, attend_over_tree)
