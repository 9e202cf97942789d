"""95% intervals from resampling whole groups, since the decisions of one record or customer move together."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from deciderflow.core.formats.evidence import Estimate

RESAMPLES = 1000
CELLS_AT_ONCE = 500_000
DEVIATIONS = 1.96

Name = TypeVar("Name")
Values = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
Weights = NDArray[np.int64]  # for each resample, how often it draws each decision


def share(flags: ArrayLike, groups: ArrayLike) -> Estimate:
    """The share of true flags, such as an accuracy."""
    return _mean(np.asarray(flags, dtype=float), groups, extremes=(0, 1))


def proportion(count: int, total: int) -> Estimate | None:
    """Of independent decisions, by Wilson's interval. scipy has it too, but `status` would wait for its import."""
    if not total:
        return None
    middle, size = count + DEVIATIONS**2 / 2, total + DEVIATIONS**2
    half = DEVIATIONS * math.sqrt(count * (total - count) / total + DEVIATIONS**2 / 4)
    return Estimate(value=count / total, low=max(0, (middle - half) / size), high=min(1, (middle + half) / size))


def paired_difference(first: ArrayLike, second: ArrayLike, groups: ArrayLike) -> Estimate:
    """The accuracy of `first` less that of `second`, from whether each was right on the same decisions.

    `first` is significantly worse where `high < 0`, and significantly better where `low > 0`.
    """
    return _mean(np.asarray(first, dtype=float) - np.asarray(second, dtype=float), groups, extremes=(-1, 1))


def estimates(measure: Callable[[Weights], Mapping[Name, Values]], groups: ArrayLike) -> dict[Name, Estimate]:
    """`measure` gives each statistic for each row of weights, or NaN where it is undefined."""
    members = np.unique(np.asarray(groups), return_inverse=True)[1]
    whole = measure(np.ones((1, len(members)), dtype=np.int64))
    parts = [measure(weights) for weights in _resamples(members)]
    return {
        name: _estimate(value[0], np.concatenate([part[name] for part in parts]))
        for name, value in whole.items()
        if np.isfinite(value[0])
    }


def _mean(values: Values, groups: ArrayLike, extremes: tuple[int, int]) -> Estimate:
    members = np.unique(np.asarray(groups), return_inverse=True)[1]
    # One made-up group at each extreme, or a handful that all agree would look certain. Each is of the mean size,
    # so that copies of a row do not outweigh it.
    sizes = np.bincount(members)
    sums = np.append(np.bincount(members, values), np.multiply(extremes, sizes.mean()))
    sizes = np.append(sizes, [sizes.mean()] * 2)
    means = [weights @ sums / (weights @ sizes) for weights in _resamples(np.arange(len(sums)))]
    return _estimate(values.mean(), np.concatenate(means))


def _resamples(members: Indices) -> Iterator[Weights]:
    generator = np.random.default_rng(0)
    groups = int(members.max()) + 1
    at_once = max(1, CELLS_AT_ONCE // len(members))
    for done in range(0, RESAMPLES, at_once):
        count = min(at_once, RESAMPLES - done)
        drawn = generator.integers(groups, size=(count, groups)) + groups * np.arange(count)[:, None]
        yield np.bincount(drawn.ravel(), minlength=count * groups).reshape(count, groups)[:, members]


def _estimate(value: float, resampled: Values) -> Estimate:
    low, high = np.nanquantile(resampled, [0.025, 0.975])
    # Resampling inflates ECE, so its percentiles can miss the value itself.
    return Estimate(value=float(value), low=float(min(low, value)), high=float(max(high, value)))
