"""What a kind hands to the training loop: a network, its passes within a budget of tokens, and its loss."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from deciderflow.core.errors import UserError
from deciderflow.core.formats.training import Plan
from deciderflow.data.prompts import Row
from deciderflow.data.records import Record
from deciderflow.models.devices import autocast, to_device
from deciderflow.models.distributed import ProcessGroup
from deciderflow.models.examples import Example, ExampleWriter

log = logging.getLogger(__name__)
Result = TypeVar("Result")
Parts = list[list[int]]


@dataclass
class TokenBudget:
    tokens: int
    shrinks: bool = True  # sharded processes must all make as many passes, so none may cut again by itself

    def run(self, cut: Callable[[int], Parts], attempt: Callable[[Parts], Result]) -> Result:
        """`attempt` on the parts that `cut` gives for the budget, and again on smaller ones until they fit."""
        tokens, parts = self.tokens, cut(self.tokens)
        while True:
            try:
                result = attempt(parts)
                break
            except RuntimeError as error:
                # MPS has no class of its own for this.
                if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
                    raise
            # Outside the handler, whose traceback holds the failed pass's tensors.
            torch.cuda.empty_cache()
            tokens, parts = self._smaller(cut, tokens, parts)
        if tokens < self.tokens:
            log.warning("Out of GPU memory: going on with micro-batches of %d tokens.", tokens)
            self.tokens = tokens
        return result

    def _smaller(self, cut: Callable[[int], Parts], tokens: int, failed: Parts) -> tuple[int, Parts]:
        while self.shrinks and (tokens := tokens // 2):
            if (parts := cut(tokens)) != failed:
                return tokens, parts
        raise UserError(
            "The GPU ran out of memory. Stop other programs on it, lower hardware.micro_batch_tokens or "
            "model.max_state_tokens, set hardware.gradient_checkpointing, or use LoRA or a smaller model.base."
        )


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
        stacks = (module for module in self.body.modules() if isinstance(module, nn.ModuleList))
        return max(stacks, key=lambda stack: sum(weight.numel() for weight in stack.parameters()))

    def tuned_tensors(self) -> dict[str, Tensor]:
        """All that sets the network apart from its base."""
        return {name: weight for name, weight in self.named_parameters() if weight.requires_grad}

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


class Runner(Protocol):
    """The network on its devices."""

    group: ProcessGroup
    budget: TokenBudget

    def score(self, rows: Sequence[Row]) -> tuple[list[Tensor], Tensor]: ...
    def autocast(self) -> AbstractContextManager[Any]: ...


@dataclass(frozen=True)
class Trainee:
    network: Network
    writer: ExampleWriter
    records: Sequence[Record]
    warm_start: Callable[[Runner, NDArray[np.int64]], None]  # with the indices of the records to be trained on
