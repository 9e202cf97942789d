"""Tests that hold however often one looks. Each bets against a claim about the error, label by label.

While the claim is true the wealth is a supermartingale, so by Ville's inequality it ever reaches 1 / risk with a
chance of at most `risk`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]

# The stake on each true error, as a multiple of the target. The first settle a short audit, and the last a long one.
BELOW = {0.2: 0.72, 0.5: 0.23, 0.8: 0.05}
ABOVE = {1.3: 0.15, 2: 0.4, 3.5: 0.3, 8: 0.15}


def log_wealth(
    labels: NDArray[Any], errors: NDArray[Any], target: float, stakes: dict[float, float]
) -> NDArray[np.float64]:
    """A mixture of likelihood ratios, after so many labels with so many errors."""
    # As odds, so that no multiple passes 1.
    odds = np.array(list(stakes))[:, None] * target / (1 - target)
    rates = odds / (1 + odds)
    ratios = errors * np.log(rates / target) + (labels - errors) * np.log((1 - rates) / (1 - target))
    return np.asarray(np.logaddexp.reduce(ratios + np.log(list(stakes.values()))[:, None]))


def p_value(wrong: Flags, target: float, stakes: dict[float, float]) -> float:
    """For an error on the side of `target` that the stakes are on. `wrong` is in an order fixed before any label."""
    wealth = log_wealth(np.arange(1, len(wrong) + 1), np.cumsum(wrong), target, stakes)
    return float(np.exp(-wealth.max(initial=0)))
