"""An exact sequential test that an error is below a target, by alpha spending (Lan and DeMets 1983).

It may be looked at after every label. Most of its risk is spent at one planned number of labels, where it is nearly
as strong as a test that looks only once.
"""

from collections.abc import Iterator

import numpy as np

from deciderflow.core.statistics.betting import Flags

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
