"""Tests of an error rate against a target, which hold however often one looks."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.special import rel_entr

from deciderflow.stats.bootstrap import Flags, Values

# The stake on each true error, as a multiple of the target. The last settle a short audit, and the first a long one.
STAKES = {1.3: 0.15, 2: 0.4, 3.5: 0.3, 8: 0.15}
SPENT_BEFORE, SPENT_AT_PLAN = 0.12, 0.88  # shares of the risk; the rest lasts for any number of further labels


def p_value_above(wrong: Flags, target: float) -> float:
    """For an error above the target, from bets on errors. `wrong` is in an order fixed before any label.

    The wealth is a mixture of likelihood ratios. While the error is within the target that is a supermartingale, so by
    Ville's inequality it ever reaches 1 / risk with a chance of at most `risk`.
    """
    wrong = wrong[: np.flatnonzero(wrong).max(initial=-1) + 1]  # the wealth only falls after the last error
    errors, rights = np.cumsum(wrong), np.cumsum(~wrong)
    # As odds, so that no multiple passes 1.
    odds = np.array(list(STAKES))[:, None] * target / (1 - target)
    rates = odds / (1 + odds)
    ratios = errors * np.log(rates / target) + rights * np.log((1 - rates) / (1 - target))
    log_wealth = np.logaddexp.reduce(ratios + np.log(list(STAKES.values()))[:, None])
    return float(np.exp(-log_wealth.max(initial=0)))


def passes(wrong: Flags, target: float, risk: float, planned: int) -> bool:
    """Whether the error is shown to be below the target, exactly, by alpha spending (Lan and DeMets 1983).

    Most of the risk is spent at the `planned` number of labels, where the test is nearly as strong as one that looks
    only once. That number and the order of `wrong` were fixed before any label.
    """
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


def labels_to_pass(needed: Iterable[int], labels: int, errors: int, rate: float) -> int | None:
    """The further labels that reach a boundary, `needed`, if they err at this `rate`. None: no number does."""
    for allowed, total in enumerate(needed):
        if total > labels and round(errors + rate * (total - labels)) <= allowed:
            return total - labels
    return None


def evidence_per_label(rates: Values, target: float) -> Values:
    """What a label is expected to say for an error below the target, in nats, at each true rate."""
    below = np.minimum(rates, target)
    return np.asarray(rel_entr(below, target) + rel_entr(1 - below, 1 - target))


def _spent_by(share: float) -> float:
    return SPENT_BEFORE * share if share < 1 else 1 - (1 - SPENT_AT_PLAN) / share
