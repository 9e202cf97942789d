import numpy as np
import pytest
from scipy.stats import binomtest

from deciderflow.stats.bootstrap import estimates, paired_difference, share


@pytest.mark.parametrize(("right", "rows"), [(900, 1000), (40, 64), (64, 64), (0, 20)])
def test_a_share_is_near_the_wilson_interval(right, rows):
    found = share(np.arange(rows) < right, np.arange(rows))
    low, high = binomtest(right, rows).proportion_ci(method="wilson")
    assert found.value == right / rows
    assert (found.low, found.high) == pytest.approx((low, high), abs=0.25 * (high - low))


def test_repeating_each_record_within_its_group_narrows_nothing():
    flags = np.random.default_rng(0).random(200) < 0.7
    repeated, groups = flags.repeat(9), np.arange(200).repeat(9).astype(str)

    def mean(weights):
        return {"mean": weights @ repeated / weights.sum(axis=1)}

    once = share(flags, np.arange(200))
    for found in (share(repeated, groups), estimates(mean, groups)["mean"]):
        assert found.high - found.low == pytest.approx(once.high - once.low, rel=0.15)
    apart = share(repeated, np.arange(1800))
    assert apart.high - apart.low == pytest.approx((once.high - once.low) / 3, rel=0.15)


def test_pairing_finds_a_small_loss_that_the_two_intervals_hide():
    better = np.arange(1000) < 700
    worse, groups = np.arange(1000) < 685, np.arange(1000)
    assert share(worse, groups).high > share(better, groups).low
    found = paired_difference(worse, better, groups)
    assert found.value == -0.015
    assert found.high < 0


def test_two_disagreements_are_not_significant():
    assert paired_difference([False] * 2, [True] * 2, ["a", "b"]).high >= 0


def test_copies_of_a_few_flawless_rows_look_no_more_certain_than_the_rows():
    once, copied = share([True] * 16, np.arange(16)), share([True] * 96, np.arange(16).repeat(6))
    assert copied.low == pytest.approx(once.low)
    assert copied.low < 0.9
