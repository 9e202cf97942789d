"""What a kind hands to the training loop, and what it may ask of the loop before the first step."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from deciderflow.data.prompts import Row
from deciderflow.data.records import Record
from deciderflow.models.distributed import ProcessGroup
from deciderflow.models.examples import ExampleWriter
from deciderflow.models.network import Network, TokenBudget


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
