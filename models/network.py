"""What the training loop and scoring need of a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from deciderflow.core.planning.plan import Plan
from deciderflow.core.prompts import Row
from deciderflow.models.budget import Parts, TokenBudget
from deciderflow.models.devices import autocast, to_device


class Network(nn.Module, ABC):
    """Gives each row's option logits. The head is inside, so that DDP and FSDP see one forward pass."""

    fast_path = False

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @property
    @abstractmethod
    def body(self) -> Any:
        """The model that transformers loaded."""

    @abstractmethod
    def head_parameters(self) -> list[nn.Parameter]:
        """Those that learn at `train.head_lr`."""

    @abstractmethod
    def cut(self, rows: Sequence[Row], budget: int) -> list[list[int]]:
        """The rows' indices, in micro-batches that fit a budget of tokens."""

    @abstractmethod
    def pack(self, rows: Sequence[Row]) -> Any: ...

    @abstractmethod
    def forward(self, batch: Any) -> tuple[Tensor, Tensor]:
        """The logits, with minus infinity past each row's options, and the states that they were read from."""

    def layers(self) -> nn.ModuleList:
        """The body's stack: the list of modules that holds the most weights."""
        stacks = (each for each in self.body.modules() if isinstance(each, nn.ModuleList))
        return max(stacks, key=lambda stack: sum(each.numel() for each in stack.parameters()))

    def tuned_tensors(self) -> dict[str, Tensor]:
        """All that sets the network apart from its base."""
        return {name: each for name, each in self.named_parameters() if each.requires_grad}

    def follow(self, plan: Plan, everywhere: Callable[[bool], bool] = bool) -> None:
        """Once it is on its device: take up what the plan asks for, as far as it works there."""
        precision = getattr(torch, plan.precision)
        self.try_kernels(precision)
        if plan.fast_path:
            with autocast(self.device, precision):
                self.try_fast_path(precision, everywhere)

    def try_kernels(self, precision: torch.dtype) -> None:
        """Keep the fast kernels that work on its device, and give up those that do not."""

    def try_fast_path(self, precision: torch.dtype, everywhere: Callable[[bool], bool] = bool) -> None:
        """Take a faster way to the same logits, if it has one that proves exact in every process."""


@torch.no_grad()
def score_rows(network: Network, rows: Sequence[Row], budget: TokenBudget) -> tuple[Tensor, Tensor]:
    """The logits and the states, in the order of the rows."""
    return budget.run(partial(network.cut, rows), partial(_score_parts, network, rows))


def _score_parts(network: Network, rows: Sequence[Row], parts: Parts) -> tuple[Tensor, Tensor]:
    width = max(row.options for row in rows)
    outputs = [network(network.pack([rows[index] for index in part])) for part in parts]
    order = to_device(np.argsort(np.concatenate(parts)), network.device)
    logits = torch.cat([functional.pad(part, (0, width - part.shape[1]), value=-torch.inf) for part, _ in outputs])
    return logits[order], torch.cat([states for _, states in outputs])[order]
