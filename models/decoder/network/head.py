"""The label rows of the output layer, trained apart from the rest of it."""

import torch
from torch import Tensor, nn


class LabelHead(nn.Module):
    """Label rows as `start + change @ basis`.

    A slot's state is a large constant plus a small signal, and plain descent on the rows is slow there. The basis
    evens the scales out. All of it is linear and has no bias, so it folds exactly into the output layer.
    """

    start: Tensor
    basis: Tensor

    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        self.register_buffer("start", rows.detach().float().clone())
        self.register_buffer("basis", torch.eye(rows.shape[1], device=rows.device))
        self.change = nn.Parameter(torch.zeros_like(self.start))

    def forward(self, width: int) -> Tensor:
        return self.start[:width] + self.change[:width] @ self.basis
