import math
from functools import partial

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import beta, binomtest

from deciderflow.stats import risk_control
from deciderflow.stats.risk_control import Answers, least_rows

TARGET, RISK = 0.05, 0.05
CONFIDENCE = beta(5, 0.7)
GRID = CONFIDENCE.ppf((np.arange(20000) + 0.5) / 20000)
# The chance of an error, by the answer's probability.
CURVES = {
    "calibrated": lambda confidence: 1 - confidence,
    "too sure": lambda confidence: np.minimum(1, 0.01 + 1.5 * (1 - confidence)),
    "just over the target everywhere": lambda confidence: np.full_like(confidence, 0.0505),
    "wrong where surest": lambda confidence: np.where(confidence > 0.999, 0.3, 1 - confidence),
}
CANDIDATES = expit(np.linspace(9.2, -6, 305))
certify = partial(risk_control.certify, CANDIDATES)


def draw(generator, curve, rows):
    confidence = generator.choice(GRID, rows)
    return Answers(confidence, generator.random(rows) >= curve(confidence), rows)


def trial(curve, rows, draws):
    """How many certified thresholds break the target, their mean coverage, and the most that the truth allows."""
    generator = np.random.default_rng(0)
    errors = np.cumsum(curve(GRID)[::-1]) / np.arange(1, len(GRID) + 1)
    found = [
        certify(draw(generator, curve, rows // 3), draw(generator, curve, rows), TARGET, RISK) for _ in range(draws)
    ]
    covered = np.array([len(GRID) - np.searchsorted(GRID, drawn.threshold or 2) for drawn in found])
    broken = (errors[covered[covered > 0] - 1] > TARGET).sum()
    return broken, covered.mean() / len(GRID), (np.flatnonzero(errors <= TARGET).max(initial=-1) + 1) / len(GRID)


@pytest.mark.parametrize("curve", ["calibrated", "too sure"])
def test_the_promise_holds_and_covers_most_of_what_is_possible(curve):
    broken, covered, possible = trial(CURVES[curve], 3000, 1000)
    assert broken <= 65
    assert covered > 0.7 * possible


@pytest.mark.parametrize("curve", ["just over the target everywhere", "wrong where surest"])
def test_the_promise_holds_where_the_probabilities_mislead(curve):
    assert trial(CURVES[curve], 600, 1000)[0] <= 65


def flawless(rows, confidence=0.99):
    return Answers(np.full(rows, confidence), np.ones(rows, dtype=bool), rows)


def test_a_flawless_model_needs_59_rows():
    assert least_rows(TARGET, RISK) == 59
    assert binomtest(0, 59, TARGET, alternative="less").pvalue <= RISK < binomtest(0, 58, TARGET, "less").pvalue
    assert certify(flawless(30), flawless(58), TARGET, RISK).threshold is None
    assert certify(flawless(30), flawless(59), TARGET, RISK).cleared == 59


def test_the_threshold_is_the_last_that_passes_scipys_exact_test():
    generator = np.random.default_rng(1)
    validation, test = (draw(generator, CURVES["calibrated"], rows) for rows in (500, 2000))
    found = certify(validation, test, TARGET, RISK)
    cleared = test.confidence >= found.threshold
    laxer = test.confidence >= CANDIDATES[found.threshold > CANDIDATES][0]
    assert binomtest((~test.correct[laxer]).sum(), laxer.sum(), TARGET, alternative="less").pvalue > RISK
    assert (found.cleared, found.errors) == (cleared.sum(), (~test.correct[cleared]).sum())
    assert binomtest(found.errors, found.cleared, TARGET, alternative="less").pvalue <= RISK


def test_it_certifies_without_a_validation_set():
    test = draw(np.random.default_rng(2), CURVES["calibrated"], 3000)
    assert certify(flawless(0), test, TARGET, RISK).cleared > 1500


def test_the_rows_advised_are_enough_at_the_error_seen():
    def answers(rows):
        return Answers(np.full(rows, 0.98), np.arange(rows) % 50 != 49, rows)

    few = certify(answers(50), answers(50), TARGET, RISK)
    assert few.threshold is None
    assert 50 < few.rows_needed < 600
    assert certify(answers(50), answers(math.ceil(few.rows_needed)), TARGET, RISK).threshold is not None


def test_no_number_of_rows_is_advised_for_a_model_that_errs_too_often():
    answers = Answers(np.full(500, 0.9), np.arange(500) % 10 != 0, 500)
    found = certify(answers, answers, TARGET, RISK)
    assert (found.threshold, found.rows_needed) == (None, None)


def test_a_rule_that_holds_only_behind_the_guard_is_not_certified_for_a_client_without_it():
    confidence, correct = np.full(300, 0.99), np.arange(300) < 240
    guarded, unguarded = Answers(confidence * correct, correct, 300), Answers(confidence, correct, 300)
    assert certify(guarded, guarded, 0.05, 0.05).cleared == 240
    assert certify(guarded, guarded, 0.05, 0.05, also=unguarded).threshold is None
