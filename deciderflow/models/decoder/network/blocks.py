"""A prefix tree's queries in blocks, each with the keys that it reads, and the blocks in calls of a kernel."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from deciderflow.models.decoder.network.tree import Indices, PrefixTree
from deciderflow.models.devices import to_device

# Small blocks waste less arithmetic on masked pairs; large ones launch fewer kernels.
BLOCK_QUERIES = {"cpu": 64, "cuda": 1024, "mps": 512}
# Each block copies the keys that it reads, so behind a context this long it takes at least this many queries.
LONG_CONTEXT, LONG_CONTEXT_QUERIES = 256, 128
# From this length a segment takes the causal kernel, whose memory does not grow with the square.
LONG_SEGMENT = 1024
# For one call of the kernel: the share of blank keys, and the pairs of a query and a key.
MOST_PADDING, MOST_PAIRS = 0.2, 2**19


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
