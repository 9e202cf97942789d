"""A classifier's metrics on many resamples at once. Each gives a value for each row of `weights`, or NaN for none."""

import numpy as np
from scipy import sparse

from deciderflow.stats.bootstrap import Flags, Indices, Values, Weights

BINS = 15  # as in decider.metrics


def mean(weights: Weights, values: Values) -> Values:
    """Of the values that are not NaN."""
    return _ratio(np.asarray(weights @ np.nan_to_num(values), float), weights @ np.isfinite(values).astype(float))


def macro_f1(weights: Weights, labels: Indices, answers: Indices) -> Values:
    """Over the classes that are a label or an answer, as in scikit-learn."""
    ones, classes = np.ones(len(labels)), max(labels.max(), answers.max()) + 1
    seen = _totals(weights, labels, ones, classes) + _totals(weights, answers, ones, classes)
    return np.asarray(np.nanmean(_ratio(2 * _totals(weights, labels, labels == answers, classes), seen), axis=1))


def ece(weights: Weights, confidence: Values, correct: Flags) -> Values:
    gaps = _totals(weights, confidence_bins(confidence), confidence - correct, BINS)
    return np.asarray(np.abs(gaps).sum(axis=1) / weights.sum(axis=1))


def confidence_bins(confidence: Values) -> Indices:
    return np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], confidence)


def aurc(weights: Weights, confidence: Values, correct: Flags) -> Values:
    """The mean error of the k most confident decisions, over k. A decision's copies add up to a harmonic series."""
    order = np.argsort(-confidence)
    copies, wrong = weights[:, order], ~correct[order]
    taken, errors = copies.cumsum(axis=1), (copies * wrong).cumsum(axis=1)
    harmonic = np.append(0, np.cumsum(1 / np.arange(1, taken.max() + 1)))
    risks = wrong * copies + (errors - wrong * taken) * (harmonic[taken] - harmonic[taken - copies])
    return np.asarray(risks.sum(axis=1) / taken[:, -1])


def auroc(weights: Weights, scores: Values, positive: Flags) -> Values:
    distinct, ranks = np.unique(scores, return_inverse=True)
    yes, no = (_totals(weights, ranks, side, len(distinct)) for side in (positive, ~positive))
    return _ratio((yes * (no.cumsum(axis=1) - no / 2)).sum(axis=1), yes.sum(axis=1) * no.sum(axis=1))


def _totals(weights: Weights, codes: Indices, values: Values | Flags, width: int) -> Values:
    """For each resample, the sum of the values that have each code."""
    spread = sparse.csr_array((values.astype(float), codes, np.arange(len(codes) + 1)), shape=(len(codes), width))
    return np.asarray(weights @ spread)


def _ratio(above: Values, below: Values) -> Values:
    return np.asarray(above / np.where(below > 0, below, np.nan))
