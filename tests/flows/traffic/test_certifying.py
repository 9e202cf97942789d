"""Audits of a made-up model, whose true errors are known."""

import numpy as np
import pytest

from deciderflow.core.statistics.betting import ABOVE, BELOW, p_value
from deciderflow.flows.traffic.certifying import Trial, plan_draw


def trial(confidence, wrong, places=()):
    labelled = np.isin(np.arange(len(wrong)), places)
    return Trial(confidence, labelled, wrong & labelled, 0.05, 0.05)


@pytest.mark.parametrize("stakes", [BELOW, ABOVE])
def test_looking_after_every_label_stays_within_the_risk(stakes):
    draws = np.random.default_rng(0).random((1500, 800)) < 0.05
    assert 0.015 < np.mean([p_value(each, 0.05, stakes) <= 0.05 for each in draws]) <= 0.06


def test_a_sound_model_is_certified_near_its_limit_and_never_past_it():
    generator = np.random.default_rng(0)
    confidence = np.round(1 - 0.4 * generator.random(4000) ** 4, 4)
    covered = []
    for _ in range(12):
        wrong = generator.random(4000) > confidence
        (starts,), wanted, _ = plan_draw([trial(confidence, wrong)], [[]], [None], 400)
        cleared = confidence >= (trial(confidence, wrong, wanted[:400]).certified(starts) or 2)
        assert (1 - confidence[cleared]).sum() <= 0.05 * cleared.sum()
        covered.append(cleared.mean())
    assert np.median(covered) > 0.55  # the most is 89%


def test_skipping_the_hard_rows_buys_nothing_and_stopping_early_costs_nothing():
    confidence, wrong = np.full(1000, 0.99), np.arange(1000) % 8 == 7
    (starts,), wanted, _ = plan_draw([trial(confidence, wrong)], [[]], [None], 500)
    assert trial(confidence, wrong, np.flatnonzero(~wrong)).certified(starts) is None
    assert trial(confidence, wrong, np.flatnonzero(~wrong)).counts(starts[-1]).skipped == 124
    assert 0.985 < trial(confidence, wrong & False, wanted[:120]).certified(starts) <= 0.99


def test_a_rule_is_broken_by_errors_and_not_by_gaps():
    confidence, wrong = np.full(200, 0.99), np.arange(200) % 5 == 0
    assert trial(confidence, wrong, range(100)).is_broken(0.9)
    assert not trial(confidence, wrong, np.flatnonzero(~wrong)).is_broken(0.9)


def test_the_labels_said_to_be_needed_are_enough_and_a_weak_model_is_told_so():
    confidence, wrong = np.full(2000, 0.99), np.arange(2000) % 50 == 30
    (starts,), _, _ = plan_draw([trial(confidence, wrong)], [[]], [None], 50)
    _, more = trial(confidence, wrong, range(50)).labels_needed(starts)
    assert trial(confidence, wrong, range(50 + more // 2)).certified(starts) is None
    assert trial(confidence, wrong, range(50 + 3 * more // 2)).certified(starts)
    assert trial(confidence, np.arange(2000) % 5 == 0, range(150)).labels_needed(starts) is None
