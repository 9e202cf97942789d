"""Cut rows into micro-batches that fit a budget of tokens."""

from collections.abc import Sequence

from deciderflow.models.decoder.network.tree import Tokens, shared_length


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
