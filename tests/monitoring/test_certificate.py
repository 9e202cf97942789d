"""Audits of a made-up model, whose true errors are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from deciderflow.monitoring.certificate import ThresholdTest
from deciderflow.monitoring.planning import labels_needed, plan_draw


def audited(confidence, wrong, places=()):
    labelled = np.isin(np.arange(len(wrong)), places)
    return ThresholdTest(confidence, labelled, wrong & labelled, 0.05, 0.05)


def spread_errors(count):
    return np.isin(np.arange(2000), 15 * np.arange(1, count + 1))


def first_draw(confidence, count):
    nothing = np.zeros(len(confidence), bool)
    (steps,), wanted, _ = plan_draw([audited(confidence, nothing)], [[]], [nothing], count)
    return steps, wanted


@pytest.mark.parametrize(("labels", "errors"), [(100, 1), (200, 4), (400, 12)])
def test_a_whole_draw_may_have_as_many_errors_as_a_single_look_allows(labels, errors):
    assert binom.cdf(errors, labels, 0.05) < 0.05 < binom.cdf(errors + 1, labels, 0.05)
    confidence = np.full(2000, 0.99)
    steps, _ = first_draw(confidence, labels)
    assert audited(confidence, spread_errors(errors), range(labels)).certified(steps)
    assert not audited(confidence, spread_errors(errors + 1), range(labels)).certified(steps)


def test_a_sound_model_is_certified_near_its_limit_and_never_past_it():
    generator = np.random.default_rng(0)
    confidence = np.round(1 - 0.4 * generator.random(4000) ** 4, 4)
    covered, (steps, wanted) = [], first_draw(confidence, 400)
    for _ in range(12):
        wrong = generator.random(4000) > confidence
        cleared = confidence >= (audited(confidence, wrong, wanted[:400]).certified(steps) or 2)
        assert (1 - confidence[cleared]).sum() <= 0.05 * cleared.sum()
        covered.append(cleared.mean())
    assert np.median(covered) > 0.65  # the most is 89%


def test_a_second_draw_widens_a_rule_that_errs_less_than_it_foretells():
    confidence, wrong = np.round(1 - 0.4 * np.random.default_rng(0).random(4000) ** 4, 4), np.zeros(4000, bool)
    steps, wanted = first_draw(confidence, 100)
    first = audited(confidence, wrong, wanted[:100])
    _, more, _ = plan_draw([first], [steps], [confidence >= first.certified(steps)], 200)
    assert audited(confidence, wrong, [*wanted[:100], *more[:200]]).certified(steps) < first.certified(steps) - 0.05


def test_skipping_the_hard_rows_buys_nothing_and_a_part_of_a_draw_can_certify():
    confidence, wrong = np.full(1000, 0.99), np.arange(1000) % 8 == 7
    steps, wanted = first_draw(confidence, 500)
    assert audited(confidence, wrong, np.flatnonzero(~wrong)).certified(steps) is None
    assert 0.985 < audited(confidence, wrong & False, wanted[:130]).certified(steps) <= 0.99


def test_a_last_row_left_empty_costs_one_error():
    confidence = np.full(2000, 0.99)
    steps, _ = first_draw(confidence, 200)
    assert audited(confidence, spread_errors(3), range(199)).certified(steps)
    assert not audited(confidence, spread_errors(4), range(199)).certified(steps)


def test_a_rule_is_broken_by_errors_or_skipped_rows_and_not_by_rows_still_to_label():
    confidence, wrong = np.full(200, 0.99), np.arange(200) % 5 == 0
    assert audited(confidence, wrong, range(100)).is_broken(0.9)
    assert replace(audited(confidence, wrong, np.flatnonzero(~wrong)), skipped=wrong).is_broken(0.9)
    assert not audited(confidence, wrong, range(1, 5)).is_broken(0.9)


def test_the_labels_said_to_be_needed_are_enough_and_a_weak_model_is_told_so():
    confidence, wrong = np.full(2000, 0.99), np.arange(2000) % 50 == 30
    steps, _ = first_draw(confidence, 50)
    _, more = labels_needed(audited(confidence, wrong, range(50)), steps)
    assert audited(confidence, wrong, range(50 + more // 2)).certified(steps) is None
    assert audited(confidence, wrong, range(50 + 3 * more // 2)).certified(steps)
    assert labels_needed(audited(confidence, np.arange(2000) % 5 == 0, range(150)), steps) is None


@pytest.mark.parametrize("confidence", [np.zeros(50), np.array([0.7]), np.repeat([0.9999, 0], 3), np.full(40, 0.02)])
def test_traffic_with_next_to_nothing_to_certify(confidence):
    steps, _ = first_draw(confidence, 200)
    assert audited(confidence, np.zeros(len(confidence), bool), range(200)).certified(steps) is None
