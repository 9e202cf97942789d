"""Leaner forms of a model's own parts. Each gives the same logits and gradients as what it stands in for."""

from typing import Any

import torch
from torch import Tensor, nn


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
