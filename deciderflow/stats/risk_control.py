"""Learn-then-Test: thresholds are tested in an order fixed on the validation set, until the first that fails.

Each test is an exact binomial one at the full level, and stopping at the first failure keeps the chance of
certifying any threshold that breaks its target within that level. A threshold that has several limits must pass a
test of each, at the same level: the first that breaks any of them passes that one's test no more often.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr

from deciderflow.core.formats.thresholds import least_rows
from deciderflow.stats.bootstrap import Flags, Indices, Values

MOST_ROWS_ADVISED = 10**6
SAFE_DEVIATIONS = 3  # by which a first test is expected to pass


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


class Misses(NamedTuple):
    """The true messages of one option, of which at most the share `limit` may clear as something else."""

    confidence: Values  # of the answer to each, or 0 where that is right
    limit: float


class _Counts(NamedTuple):
    """What one limit is tested on, for each threshold."""

    rows: Indices
    errors: Indices
    limit: float


def certify(
    candidates: Values,
    validation: Answers,
    test: Answers,
    max_error: float,
    risk: float,
    also: Answers | None = None,
    misses: Sequence[Misses] = (),
) -> Certificate:
    """The lowest of the `candidates`, which come strictest first, that is certified. `risk` is one less the confidence.

    `also` is the test set under another rule, which each threshold must pass too.
    """
    cleared, errors, _ = test.above(candidates)
    start = _safest_start(candidates, validation, test.rows, max_error, risk, is_strict=bool(misses))
    limits = [_Counts(cleared, errors, max_error)] + [
        _Counts(np.full(len(candidates), len(own)), (own >= candidates[:, None]).sum(axis=1), limit)
        for own, limit in misses
    ]
    tests = [*limits, _Counts(*(also or test).above(candidates)[:2], max_error)]
    chance = np.max([bdtr(own.errors, own.rows, own.limit) for own in tests], axis=0)
    passed = int(np.cumprod(chance[start:] <= risk).sum())
    if not passed:
        return Certificate(rows_needed=_rows_needed(limits, test.rows, risk))
    last = start + passed - 1
    return Certificate(float(candidates[last]), int(cleared[last]), int(errors[last]))


def _safest_start(
    candidates: Values, validation: Answers, test_rows: int, max_error: float, risk: float, *, is_strict: bool
) -> int:
    """The candidate likeliest to pass: a stricter one has too few rows to prove anything, a laxer one more errors.

    If it `is_strict`, the first that is likely enough, since a stricter one misses less.
    """
    cleared, errors, foretold = validation.above(candidates)
    if not cleared.any():
        return int(np.argmin(np.abs(candidates - (1 - max_error))))
    # A small validation set counts few errors, so the calibrated probabilities get half the say.
    error = (errors + foretold) / 2 / np.maximum(cleared, 1)
    expected_rows = cleared * test_rows / validation.rows
    enough = expected_rows >= min(least_rows(max_error, risk), expected_rows.max())
    margins = np.where(enough, _margins(expected_rows, error, max_error), -np.inf)
    return int(np.argmax(np.minimum(margins, SAFE_DEVIATIONS) if is_strict else margins))


def _margins(rows: Values | Indices, error: Values, limit: float) -> Values:
    """In standard deviations."""
    return np.asarray((limit - error) * np.sqrt(rows / limit / (1 - limit)))


def _rows_needed(limits: Sequence[_Counts], rows: int, risk: float) -> float | None:
    """The test rows at which the best candidate would pass, were its errors to stay about as seen."""
    seen = [(own, (own.errors + 0.5) / (own.rows + 1)) for own in limits]
    margins = np.min([_margins(own.rows, error, own.limit) for own, error in seen], axis=0)
    if margins[best := margins.argmax()] <= 0:
        return None
    sizes, needed = np.geomspace(1, MOST_ROWS_ADVISED, 200).astype(int), 0.0
    for own, error in seen:
        passes = bdtr(np.ceil(sizes * error[best]).astype(int), sizes, own.limit) <= risk
        needed = max(needed, np.where(passes, sizes * rows / own.rows[best], np.inf).min())
    return float(needed) if needed <= MOST_ROWS_ADVISED else None
