import numpy as np
import pytest
from scipy.stats import binom, entropy

from deciderflow.stats.sequential import STAKES, boundary, evidence_per_label, labels_to_pass, p_value_above, passes


@pytest.mark.parametrize(
    "test",
    [
        lambda wrong: p_value_above(wrong, 0.05) <= 0.05,
        lambda wrong: passes(wrong, 0.05, 0.05, 20),
        lambda wrong: passes(wrong, 0.05, 0.05, 200),
    ],
)
def test_looking_after_every_label_stays_within_the_risk(test):
    draws = np.random.default_rng(0).random((1500, 400)) < 0.05
    assert 0.015 < np.mean([test(wrong) for wrong in draws]) <= 0.06


@pytest.mark.parametrize(("target", "planned"), [(0.05, 100), (0.05, 200), (0.01, 700), (0.3, 40)])
def test_the_boundary_spends_nearly_all_its_risk_and_no_more(target, planned):
    needed = list(boundary(target, 0.05, planned, 10 * planned))
    # The chance of passing first with exactly k errors, from those of passing with fewer.
    first = []
    for errors, labels in enumerate(needed):
        earlier = binom.pmf(errors - np.arange(errors), labels - np.array(needed[:errors]), target)
        first.append(binom.pmf(errors, labels, target) - earlier @ first)
    assert 0.048 < sum(first) <= 0.05


def test_the_p_value_is_that_of_the_best_mixture_of_binomial_likelihood_ratios_so_far():
    wrong, target = np.random.default_rng(0).random(120) < np.repeat([0.3, 0.02], 60), 0.05
    errors, labels = np.cumsum(wrong), np.arange(1, 121)
    rates = {stake * target / (1 - target + stake * target): weight for stake, weight in STAKES.items()}
    mixture = sum(weight * binom.pmf(errors, labels, rate) for rate, weight in rates.items())
    expected = (binom.pmf(errors, labels, target) / mixture).min()
    assert p_value_above(wrong, target) == pytest.approx(expected, rel=1e-9, abs=0)


def test_a_labels_evidence_is_the_divergence_from_the_target_and_none_above_it():
    expected = [entropy([rate, 1 - rate], [0.05, 0.95]) for rate in (0, 0.01, 0.05, 0.05)]
    assert evidence_per_label(np.array([0, 0.01, 0.05, 0.2]), 0.05) == pytest.approx(expected)


def test_the_labels_to_pass_reach_the_first_boundary_that_allows_the_errors_to_come():
    needed = [60, 90, 120, 150]
    assert [labels_to_pass(needed, 50, 1, rate) for rate in (0, 0.02, 0.1)] == [40, 70, None]
