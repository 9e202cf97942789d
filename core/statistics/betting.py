"""A test that an error is above a target, which holds however often one looks. It bets on errors, label by label.

While the error is within the target the wealth is a supermartingale, so by Ville's inequality it ever reaches
1 / risk with a chance of at most `risk`.
"""

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]

# The stake on each true error, as a multiple of the target. The last settle a short audit, and the first a long one.
STAKES = {1.3: 0.15, 2: 0.4, 3.5: 0.3, 8: 0.15}


def p_value_above(wrong: Flags, target: float) -> float:
    """From a mixture of likelihood ratios. `wrong` is in an order fixed before any label."""
    wrong = wrong[: np.flatnonzero(wrong).max(initial=-1) + 1]  # the wealth only falls after the last error
    errors, rights = np.cumsum(wrong), np.cumsum(~wrong)
    # As odds, so that no multiple passes 1.
    odds = np.array(list(STAKES))[:, None] * target / (1 - target)
    rates = odds / (1 + odds)
    ratios = errors * np.log(rates / target) + rights * np.log((1 - rates) / (1 - target))
    log_wealth = np.logaddexp.reduce(ratios + np.log(list(STAKES.values()))[:, None])
    return float(np.exp(-log_wealth.max(initial=0)))
