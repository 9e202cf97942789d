"""Tests of an error rate against a target, which hold however often one looks.

A test that an error is above a target, which holds however often one looks. It bets on errors, label by label.

While the error is within the target the wealth is a supermartingale, so by Ville's inequality it ever reaches
1 / risk with a chance of at most `risk`.

An exact sequential test that an error is below a target, by alpha spending (Lan and DeMets 1983).

It may be looked at after every label. Most of its risk is spent at one planned number of labels, where it is nearly
as strong as a test that looks only once.
"""

from collections.abc import Iterator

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


SPENT_BEFORE, SPENT_AT_PLAN = 0.12, 0.88  # shares of the risk; the rest lasts for any number of further labels


def passes(wrong: Flags, target: float, risk: float, planned: int) -> bool:
    """`wrong` is in an order that was fixed before any label, as was `planned`."""
    right_until = np.append(np.flatnonzero(wrong), len(wrong))
    needed = boundary(target, risk, planned, len(wrong))
    return any(have >= need for have, need in zip(right_until, needed, strict=False))


def boundary(target: float, risk: float, planned: int, most: int) -> Iterator[int]:
    """The labels that pass with no error, with one, with two, and so on up to `most` labels."""
    # At the target: the chance of not having passed yet, by the number of errors above the fewest still possible.
    alive, labels, spent = np.ones(1), 0, 0.0
    while labels <= most:
        if spent + alive[0] <= risk * _spent_by(labels / planned):
            yield labels
            alive, spent = alive[1:], spent + alive[0]
        else:
            alive, labels = np.convolve(alive, (1 - target, target)), labels + 1


def _spent_by(share: float) -> float:
    return SPENT_BEFORE * share if share < 1 else 1 - (1 - SPENT_AT_PLAN) / share
