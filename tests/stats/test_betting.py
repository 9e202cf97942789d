import numpy as np
import pytest

from deciderflow.stats.betting import Account, Scores, error_bound, log_factor


def test_the_wealth_is_the_mixture_of_two_purses_until_the_grant():
    account = Account(0.05, 0.95).after([False] * 10 + [True] + [False] * 5)
    assert account.wealth == pytest.approx(0.7 * 1.045**15 * 0.145 + 0.3 * 1.025**15 * 0.525)
    assert [Account(0.05, 0.95).after_right(count).granted for count in (73, 74)] == [False, True]


def test_a_full_account_is_withdrawn_by_its_seventh_error():
    full = Account(0.05, 0.95).after_right(10**9)
    assert full.wealth == pytest.approx(50)
    assert [full.after([True] * count).granted for count in (6, 7)] == [True, False]


def test_an_error_just_above_the_target_is_seldom_granted():
    def is_ever_granted(outcomes):
        account = Account(0.1, 0.8)
        return any((account := account.bet(wrong)).granted for wrong in outcomes)

    streams = (np.random.default_rng(0).random((400, 200)) < 0.101).tolist()
    assert 0.1 < np.mean([is_ever_granted(outcomes) for outcomes in streams]) <= 0.2


@pytest.mark.parametrize(("allowed", "threshold"), [(0.0, 0.99), (0.02, 0.97), (0.04, 0.9), (1, 0.5)])
def test_the_threshold_keeps_the_mean_predicted_error_and_the_guard(allowed, threshold):
    assert Scores([0.5, 0.99, 0, 0.98, 0.9, 0.97, 0.99, 0, 0, 0]).threshold(allowed) == threshold
    assert Scores([0, 0]).threshold(allowed) is None


@pytest.mark.parametrize("errors", [np.full(3000, 0.05), np.repeat([0.01, 0.2], 1500)])
def test_the_bound_holds_at_all_times_and_is_no_empty_one(errors):
    noise, broken, last = np.random.default_rng(0), 0, []
    for _ in range(200):
        wrong, checked = noise.random(len(errors)) < errors, noise.random(len(errors)) < 0.2
        logs = np.cumsum(checked * np.where(wrong, log_factor(0.05, True), log_factor(0.05, False)))
        bounds = [error_bound(count, 0.05 * count, logs[count - 1], 0.2, 0.95) for count in range(50, 3001, 50)]
        broken += any(np.cumsum(wrong)[49::50] / np.arange(50, 3001, 50) > bounds)
        last.append(bounds[-1])
    assert broken <= 10 and np.median(last) < 2 * errors.mean()
