"""Rows of tokens as a prefix tree, laid out depth first so that each shared token stands once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

TREE_FAMILIES = frozenset({"llama", "qwen2", "qwen3", "qwen3_5_text", "gemma2", "gemma3_text", "gemma4_text"})
Tokens = tuple[int, ...]
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Segment:
    """A run of tokens with no branch inside it."""

    start: int
    length: int
    position: int  # of its first token, in every row that passes through it
    parent: int  # a segment's index, or -1

    @property
    def stop(self) -> int:
        return self.start + self.length


@dataclass(frozen=True)
class PrefixTree:
    tokens: Indices
    segments: list[Segment]
    slots: Indices  # where each row's last token stands

    @cached_property
    def positions(self) -> Indices:
        return np.concatenate(
            [np.arange(segment.position, segment.position + segment.length) for segment in self.segments]
        )

    @cached_property
    def reach(self) -> Indices:
        """Where each token's subtree ends: token `i` sees token `j` exactly when `j <= i < reach[j]`."""
        ends = [segment.stop for segment in self.segments]
        for index, segment in reversed(list(enumerate(self.segments))):
            if segment.parent >= 0:
                ends[segment.parent] = max(ends[segment.parent], ends[index])
        return np.repeat(ends, [segment.length for segment in self.segments])

    @cached_property
    def previous(self) -> Indices:
        """The token before each one in its rows, or -1."""
        previous = np.arange(-1, len(self.tokens) - 1)
        for segment in self.segments:
            previous[segment.start] = self.segments[segment.parent].stop - 1 if segment.parent >= 0 else -1
        return previous


def shared_length(first: Tokens, second: Tokens) -> int:
    """The length of the common prefix, by bisection, since slices compare much faster than a loop runs."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def build_tree(rows: Sequence[Tokens], least_shared: int = 1) -> PrefixTree:
    """Merge the rows' prefixes wherever at least `least_shared` further tokens agree."""
    tokens: list[int] = []
    segments: list[Segment] = []
    slots = np.zeros(len(rows), dtype=np.int64)

    def branches(members: Sequence[int], position: int, parent: int) -> list[tuple[list[int], int, int]]:
        groups: dict[Tokens, list[int]] = defaultdict(list)
        for member in members:
            groups[rows[member][position : position + least_shared]].append(member)
        return [(group, position, parent) for group in reversed(groups.values())]

    pending = branches(range(len(rows)), 0, -1)
    while pending:
        members, position, parent = pending.pop()
        group = [rows[member] for member in members]
        stop = shared_length(min(group), max(group))
        segments.append(Segment(len(tokens), stop - position, position, parent))
        tokens += group[0][position:stop]
        slots[[member for member in members if len(rows[member]) == stop]] = len(tokens) - 1
        pending += branches([member for member in members if len(rows[member]) > stop], stop, len(segments) - 1)
    return PrefixTree(np.array(tokens, dtype=np.int64), segments, slots)


def cut_for_tree(rows: Sequence[Tokens], budget: int) -> list[list[int]]:
    """Indices of rows, with those that share a prefix together.

    A quarter of the budget is always left beside the first row, or a very long prefix would never be shared.
    """
    parts: list[list[int]] = []
    used = 0
    for index in sorted(range(len(rows)), key=rows.__getitem__):
        added = len(rows[index]) - (shared_length(rows[parts[-1][-1]], rows[index]) if parts else 0)
        if parts and used + added <= max(budget, len(rows[parts[-1][0]]) + budget // 4):
            parts[-1].append(index)
            used += added
        else:
            parts.append([index])
            used = len(rows[index])
    return parts


def cut_for_padding(rows: Sequence[Tokens], budget: int) -> list[list[int]]:
    """Indices of rows, with those of like length together. Padding counts against the budget."""
    parts: list[list[int]] = []
    for index in sorted(range(len(rows)), key=lambda index: len(rows[index])):
        if parts and (len(parts[-1]) + 1) * len(rows[index]) <= budget:
            parts[-1].append(index)
        else:
            parts.append([index])
    return parts
