"""Cross-entropy, with an optional Brier term and label smoothing."""

from collections.abc import Sequence

import torch
from torch import Tensor

from deciderflow.models.examples import Example


def target_matrix(examples: Sequence[Example]) -> Tensor:
    width = max(len(example.target) for example in examples)
    return torch.tensor([[*example.target, *[0.0] * (width - len(example.target))] for example in examples])


def row_losses(logits: Tensor, targets: Tensor, brier_weight: float = 0, smoothing: float = 0) -> Tensor:
    # Smoothing and logarithms must keep off the absent options, where they are infinite.
    offered = ~logits.isneginf()
    log_probabilities = logits.log_softmax(-1)
    smoothed = (1 - smoothing) * targets + smoothing * offered / offered.sum(-1, keepdim=True)
    losses = -(smoothed * log_probabilities.masked_fill(~offered, 0)).sum(-1)
    if brier_weight:
        losses = losses + brier_weight * (log_probabilities.exp() - targets).square().sum(-1)
    return losses
