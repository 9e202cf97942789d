"""Where nothing is certified: an estimate of the error at each coverage."""

import math

import numpy as np

from deciderflow.core.artifacts.evidence import Trade
from deciderflow.core.artifacts.thresholds import SERVED_DECIMALS
from deciderflow.core.statistics.bootstrap import share
from deciderflow.stages.evaluate.outcomes import Outcomes

COVERAGES = (0.25, 0.5, 0.75, 1.0)


def estimated_trades(held_out: Outcomes, test: Outcomes) -> list[Trade]:
    """From the test set and the other held-out decisions together, since the test set alone is small."""
    confidence, wrong = np.append(held_out.confidence, test.confidence), ~np.append(held_out.correct, test.correct)
    groups, order = np.append(-1 - held_out.group, test.group), np.argsort(-confidence, kind="stable")
    taken = ((each, order[: math.ceil(each * len(order))]) for each in COVERAGES)
    return [
        Trade(
            coverage=coverage,
            min_probability=round(confidence[rows[-1]], SERVED_DECIMALS),
            error=share(wrong[rows], groups[rows]),
        )
        for coverage, rows in taken
    ]
