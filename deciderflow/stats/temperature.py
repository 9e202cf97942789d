"""How well logits explain their labels, and the temperature at which they do so best."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.optimize import minimize_scalar

from deciderflow.stats.probabilities import Logits, log_probabilities

TEMPERATURES = (0.02, 100)


class Likelihood:
    def __init__(self, scored: Iterable[tuple[Logits, Sequence[float]]]) -> None:
        """Each decision's logits, and its label as a share for each option. An unknown case has no share."""
        by_shape = defaultdict(list)
        for logits, target in scored:
            by_shape[logits.shape].append((logits, target))
        self._stacks = [[np.array(column) for column in zip(*group, strict=True)] for group in by_shape.values()]
        self.decisions = sum(map(len, by_shape.values()))

    def loss(self, temperature: float = 1) -> float:
        """Summed over the decisions."""
        return -sum(float((log_probabilities(logits, temperature) * target).sum()) for logits, target in self._stacks)

    def right(self) -> int:
        return sum(
            int(((log_probabilities(logits).argmax(-1) == target.argmax(-1)) & target.any(-1)).sum())
            for logits, target in self._stacks
        )

    def best_temperature(self, low: float, high: float, prior: float = 0) -> float:
        """`prior` is the precision of a normal prior on its logarithm."""
        found = minimize_scalar(lambda log: self.loss(np.exp(log)) + prior * log**2 / 2, bounds=np.log([low, high]))
        return float(np.exp(found.x))


def fit_temperature(scored: Iterable[tuple[Logits, Sequence[float]]]) -> float:
    # Without a prior, a small validation set with no error drives the temperature to 0.
    return round(Likelihood(scored).best_temperature(*TEMPERATURES, prior=1), 4)
