"""Rows as the network takes them: one prefix tree, or plain padded rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deciderflow.data.prompts import Row
from deciderflow.models.decoder.network.attention import Prefix, TreeAttention
from deciderflow.models.decoder.network.recurrence import LEAST_SHARED, plan_recurrence
from deciderflow.models.decoder.network.tree import Indices, build_tree
from deciderflow.models.devices import to_device


@dataclass(frozen=True)
class Batch:
    tokens: Tensor
    slots: Tensor  # indices into the flattened tokens
    options: Tensor  # how many each row offers
    width: int  # the most that any row offers
    tree_arguments: dict[str, Any] = field(default_factory=dict)
    distinct_slots: Tensor | None = None  # on a tree, where equal rows share one

    def places(self, row: int) -> Tensor:
        """Where a row's tokens stand among the flattened tokens."""
        slot = int(self.slots[row])
        if not self.tree_arguments:
            return torch.arange(row * self.tokens.shape[1], slot + 1)
        return torch.from_numpy(np.flatnonzero(self.tree_arguments["tree_attention"].tree.reach[: slot + 1] > slot))


def _batch(tokens: Indices, slots: Indices, rows: Sequence[Row], device: torch.device) -> Batch:
    options = [row.options for row in rows]
    return Batch(to_device(tokens, device), to_device(slots, device), to_device(options, device), max(options))


def padded_batch(rows: Sequence[Row], device: torch.device) -> Batch:
    """Padded on the right, where a causal model never looks, so no mask is needed."""
    lengths = np.array([len(row.tokens) for row in rows])
    tokens = np.zeros((len(rows), lengths.max()), dtype=np.int64)
    for index, row in enumerate(rows):
        tokens[index, : len(row.tokens)] = row.tokens
    return _batch(tokens, np.arange(len(rows)) * lengths.max() + lengths - 1, rows, device)


def tree_batch(
    rows: Sequence[Row], device: torch.device, kernel_size: int | None, prefix: Prefix | None = None
) -> Batch:
    """`kernel_size` is that of the model's recurrent layers, if it has any."""
    tree = build_tree([row.tokens for row in rows], LEAST_SHARED if kernel_size else 1)
    skipped = (attention := TreeAttention(tree, prefix)).skipped
    arguments = {"position_ids": to_device(tree.positions[None, skipped:], device), "tree_attention": attention}
    if kernel_size:
        arguments["tree_recurrence"] = plan_recurrence(tree, kernel_size, device)
    batch = _batch(tree.tokens[None, skipped:], tree.slots - skipped, rows, device)
    return replace(batch, tree_arguments=arguments, distinct_slots=to_device(np.unique(tree.slots) - skipped, device))
