"""Learn-then-Test: thresholds are tested in an order fixed on the validation set, until the first that fails.

Each test is an exact binomial one at the full level, and stopping at the first failure keeps the chance of
certifying any threshold that breaks its target within that level.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from deciderflow.stats.bootstrap import Flags, Indices, Values

MOST_ROWS_ADVISED = 10**6


@dataclass(frozen=True)
class Answers:
    """Independent answers, out of `rows` decisions: a noul's yes is only some of them."""

    confidence: Values
    correct: Flags
    rows: int

    def above(self, thresholds: Values) -> tuple[Indices, Indices, Values]:
        """For each threshold: the answers that clear it, their errors, and the errors their probabilities foretell."""
        order = np.argsort(-self.confidence)
        confidence = self.confidence[order]
        cleared = np.searchsorted(-confidence, -thresholds, side="right")
        errors, foretold = (np.append(0, np.cumsum(risks))[cleared] for risks in (~self.correct[order], 1 - confidence))
        return cleared, errors, foretold


@dataclass(frozen=True)
class Certificate:
    threshold: float | None = None
    cleared: int = 0
    errors: int = 0
    rows_needed: float | None = None  # test rows that would do, if nothing is certified


def least_rows(max_error: float, risk: float) -> int:
    """How many answers it takes if none is wrong."""
    return math.ceil(math.log(risk) / math.log1p(-max_error))


def certify(
    candidates: Values, validation: Answers, test: Answers, max_error: float, risk: float, also: Answers | None = None
) -> Certificate:
    """The lowest of the `candidates`, which come strictest first, that is certified. `risk` is one less the confidence.

    `also` is the test set under another rule, which each threshold must pass too.
    """
    cleared, errors, _ = test.above(candidates)
    start = _safest_start(candidates, validation, test.rows, max_error, risk)
    other_cleared, other_errors, _ = (also or test).above(candidates)
    chance = np.maximum(bdtr(errors, cleared, max_error), bdtr(other_errors, other_cleared, max_error))
    passed = int(np.cumprod(chance[start:] <= risk).sum())
    if not passed:
        return Certificate(rows_needed=_rows_needed(cleared, errors, test.rows, max_error, risk))
    last = start + passed - 1
    return Certificate(float(candidates[last]), int(cleared[last]), int(errors[last]))


def _safest_start(candidates: Values, validation: Answers, test_rows: int, max_error: float, risk: float) -> int:
    """The candidate likeliest to pass: a stricter one has too few rows to prove anything, a laxer one more errors."""
    cleared, errors, foretold = validation.above(candidates)
    if not cleared.any():
        return int(np.argmin(np.abs(candidates - (1 - max_error))))
    # A small validation set counts few errors, so the calibrated probabilities get half the say.
    error = (errors + foretold) / 2 / np.maximum(cleared, 1)
    expected_rows = cleared * test_rows / validation.rows
    enough = expected_rows >= min(least_rows(max_error, risk), expected_rows.max())
    return int(np.argmax(np.where(enough, (max_error - error) * np.sqrt(expected_rows), -np.inf)))


def _rows_needed(cleared: Indices, errors: Indices, rows: int, max_error: float, risk: float) -> float | None:
    """The test rows at which the best candidate would pass, were its error to stay about as seen."""
    error = (errors + 0.5) / (cleared + 1)
    margins = (max_error - error) * np.sqrt(cleared)
    if margins[best := margins.argmax()] <= 0:
        return None
    sizes = np.geomspace(1, MOST_ROWS_ADVISED, 200).astype(int)
    passes = bdtr(np.ceil(sizes * error[best]).astype(int), sizes, max_error) <= risk
    needed = np.where(passes, sizes * rows / cleared[best], np.inf).min()
    return float(needed) if needed <= MOST_ROWS_ADVISED else None
